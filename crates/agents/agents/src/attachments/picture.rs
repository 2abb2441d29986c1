//! Makes the copy of a picture that a model is shown.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, Rgb, RgbImage};
use towline_wire::api::Scaled;

/// No provider takes a longer edge in a request with many pictures.
const EDGE_PIXELS_MAX: u32 = 2000;

/// So that the most pictures of one request stay under the providers' limit on its size.
const SCALED_BYTES_MAX: usize = 1 << 20;

/// Enough for 100 million pixels.
const DECODED_BYTES_MAX: u64 = 400 << 20;

const JPEG_QUALITY: u8 = 85;

/// `None` unless the bytes begin as those of a format that can be scaled.
pub(super) fn media_type(bytes: &[u8]) -> Option<&'static str> {
    image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled).map(|format| format.to_mime_type())
}

/// A PNG or a JPEG, which every model's server takes. It is upright, has no metadata, and is an animation's first frame.
pub(super) fn scale(bytes: &[u8]) -> ImageResult<(Scaled, Vec<u8>)> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(DECODED_BYTES_MAX);
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    reader.limits(limits.clone());
    let is_photo = reader.format() == Some(ImageFormat::Jpeg);
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    if picture.width().max(picture.height()) > EDGE_PIXELS_MAX {
        picture = picture.thumbnail(EDGE_PIXELS_MAX, EDGE_PIXELS_MAX);
    }
    picture.apply_orientation(orientation);

    let mut format = if is_photo { ImageFormat::Jpeg } else { ImageFormat::Png };
    loop {
        let mut encoded = Vec::new();
        match format {
            ImageFormat::Png => picture.write_to(Cursor::new(&mut encoded), format)?,
            _ => on_white(&picture).write_with_encoder(JpegEncoder::new_with_quality(&mut encoded, JPEG_QUALITY))?,
        }
        let (width, height) = (picture.width(), picture.height());
        if encoded.len() <= SCALED_BYTES_MAX {
            return Ok((Scaled { media_type: format.to_mime_type().into(), width, height }, encoded));
        }
        if std::mem::replace(&mut format, ImageFormat::Jpeg) == ImageFormat::Jpeg {
            picture = picture.thumbnail(width * 3 / 4, height * 3 / 4);
        }
    }
}

/// JPEG has no transparency, and what lies under transparent pixels is often black.
fn on_white(picture: &DynamicImage) -> RgbImage {
    let Some(pixels) = picture.color().has_alpha().then(|| picture.to_rgba8()) else { return picture.to_rgb8() };
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels[(x, y)].0.map(u16::from);
        Rgb([red, green, blue].map(|colour| (255 - (255 - colour) * alpha / 255) as u8))
    })
}

#[cfg(test)]
mod tests {
    use image::ImageEncoder;

    use super::*;

    fn encoded(picture: RgbImage, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Vec::new();
        picture.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
        bytes
    }

    fn shape(bytes: &[u8]) -> (String, u32, u32) {
        let (scaled, bytes) = scale(bytes).unwrap();
        let decoded = image::load_from_memory(&bytes).unwrap();
        assert!(
            bytes.len() <= SCALED_BYTES_MAX && (decoded.width(), decoded.height()) == (scaled.width, scaled.height)
        );
        (scaled.media_type, scaled.width, scaled.height)
    }

    #[test]
    fn each_format_comes_out_within_the_limits() {
        for format in [ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP] {
            assert_eq!(shape(&encoded(RgbImage::new(4000, 8), format)), ("image/png".into(), 2000, 4), "{format:?}");
        }
        assert_eq!(shape(&encoded(RgbImage::new(1, 9000), ImageFormat::Png)), ("image/png".into(), 1, 2000));
        let mut random = fastrand::Rng::with_seed(1);
        let noise = RgbImage::from_fn(620, 620, |_, _| Rgb([random.u8(..), random.u8(..), random.u8(..)]));
        assert_eq!(shape(&encoded(noise, ImageFormat::Png)), ("image/jpeg".into(), 620, 620));
    }

    #[test]
    fn a_photo_is_turned_upright() {
        let turned_right = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        let mut photo = Vec::new();
        let mut encoder = JpegEncoder::new(&mut photo);
        encoder.set_exif_metadata(turned_right.into()).unwrap();
        RgbImage::new(32, 16).write_with_encoder(encoder).unwrap();
        assert_eq!(shape(&photo), ("image/jpeg".into(), 16, 32));
    }

    #[test]
    fn a_small_file_that_claims_a_huge_picture_is_refused() {
        let mut gif = encoded(RgbImage::new(1, 1), ImageFormat::Gif);
        gif[6..10].fill(0xff);
        assert!(matches!(scale(&gif), Err(image::ImageError::Limits(_))));
    }
}
