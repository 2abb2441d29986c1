//! The image that a sandbox starts from, unless that is the embedded runtime's `host`.

#[derive(Clone)]
pub(crate) enum Image {
    /// Its layers stay while this is held.
    Unpacked(towline_image::Image),
    OnEngine(towline_engine::Image),
}

impl Image {
    pub fn entrypoint(&self) -> Vec<String> {
        match self {
            Self::Unpacked(image) => image.entrypoint(),
            Self::OnEngine(image) => image.entrypoint.clone(),
        }
    }

    pub(super) fn on_engine(&self) -> Option<towline_engine::Image> {
        match self {
            Self::Unpacked(_) => None,
            Self::OnEngine(image) => Some(image.clone()),
        }
    }
}
