//! Finds the pictures in a request of any format.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// The media type and the bytes of each picture in these messages or blocks. The error says which one is not valid.
pub(super) fn of<'a>(blocks: impl Iterator<Item = &'a Value>) -> Result<Vec<(String, Vec<u8>)>, String> {
    let mut pictures = Vec::new();
    for block in blocks {
        let encoded = match block["type"].as_str() {
            Some("image") => block["source"]["media_type"].as_str().zip(block["source"]["data"].as_str()),
            Some("image_url") => data_url(&block["image_url"]["url"]),
            Some("input_image") => data_url(&block["image_url"]),
            _ => {
                for inner in [&block["content"], &block["output"]].into_iter().filter_map(Value::as_array) {
                    pictures.extend(of(inner.iter())?);
                }
                continue;
            }
        };
        // One at an address is the provider's to fetch.
        let Some((media_type, data)) = encoded else { continue };
        let bytes = BASE64_STANDARD.decode(data).ok().filter(|bytes| !bytes.is_empty());
        pictures.push((media_type.into(), bytes.ok_or("a picture that is empty, or is not base64")?));
    }
    Ok(pictures)
}

fn data_url(url: &Value) -> Option<(&str, &str)> {
    url.as_str()?.strip_prefix("data:")?.split_once(";base64,")
}

/// The longer side of a PNG, in pixels.
pub(super) fn png_side(bytes: &[u8]) -> Option<u32> {
    let size = bytes.strip_prefix(b"\x89PNG")?.get(12..20)?;
    size.as_chunks().0.iter().copied().map(u32::from_be_bytes).max()
}
