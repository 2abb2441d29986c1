//! Checks an OpenID Connect ID token.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use serde_json::Value;
use towline_store::now_millis;

use super::record::Identity;

/// How far this machine's clock may be ahead of the issuer's.
const CLOCK_SKEW_SECONDS_MAX: u64 = 60;

pub(super) struct Expected<'a> {
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub nonce: &'a str,
}

/// `keys` is the issuer's JSON Web Key Set. The error says what is wrong with the token.
pub(super) fn verify(token: &str, keys: &Value, expected: &Expected<'_>) -> Result<Identity, &'static str> {
    let claims = signed_claims(token, keys).ok_or("is not signed by OpenAI")?;
    let audience = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    // With several in the audience, `azp` says which one it was issued to.
    let issued_to = claims.get("azp").or(audience.first().filter(|_| audience.len() == 1));
    let is_ours = |client: &Value| client == expected.client_id;
    if claims["iss"] != expected.issuer {
        Err("is from another issuer")
    } else if !audience.iter().any(is_ours) || !issued_to.is_some_and(is_ours) {
        Err("is for another app")
    } else if claims["nonce"] != expected.nonce {
        Err("is from another attempt")
    } else if claims["exp"].as_u64().is_none_or(|end| end.saturating_add(CLOCK_SKEW_SECONDS_MAX) < now_millis() / 1000)
    {
        Err("has expired, unless the server's clock is wrong")
    } else {
        let subject = claims["sub"].as_str().filter(|subject| !subject.is_empty()).ok_or("names no account")?;
        Ok(Identity { subject: subject.into(), email: claims["email"].as_str().map(Into::into) })
    }
}

fn signed_claims(token: &str, keys: &Value) -> Option<Value> {
    let decode = |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text).ok();
    let json = |text| serde_json::from_slice::<Value>(&decode(text)?).ok();
    let (signed, signature) = token.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    json(header).filter(|header| header["alg"] == "RS256")?;
    let signature = decode(signature)?;
    let signed_with = |key: &Value| {
        let key = RsaPublicKeyComponents { n: decode(key["n"].as_str()?)?, e: decode(key["e"].as_str()?)? };
        key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &signature).ok()
    };
    keys["keys"].as_array()?.iter().find_map(signed_with)?;
    json(claims)
}
