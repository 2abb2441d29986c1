//! Splits a `postgres://` URL into libpq's keywords.
//!
//! These are not web URLs: the host may be empty or a folder, `+` is not a space, and `#` is not special. No error
//! quotes the URL, because in a malformed one any part may be the password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::Error;

/// No value is empty.
pub type Keywords = BTreeMap<String, String>;

pub fn parse(url: &str) -> Result<Keywords, Error> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    if !["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
        return Err(Error::Url("must have the form postgres://USER:PASSWORD@HOST:PORT/DATABASE".into()));
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    if database.contains('@') {
        return Err(unescaped());
    }
    let (host, port) = split_address(address)?;
    let mut pairs = vec![("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)];
    for pair in query.split('&').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(unescaped)?;
        let name = name.trim();
        // An `@` anywhere else is more likely the end of a password that had a `?` in it.
        if pair.contains('@') && !["user", "password", "options", "application_name", "sslrootcert"].contains(&name) {
            return Err(unescaped());
        }
        pairs.push((name, value));
    }
    let pairs = pairs.into_iter().map(|(name, value)| (name, value.trim())).filter(|(_, value)| !value.is_empty());
    pairs.map(|(name, value)| Ok((decode(name)?, decode(value)?))).collect()
}

fn split_address(address: &str) -> Result<(&str, &str), Error> {
    if address.contains(',') {
        return Err(Error::Url("names several hosts; give one".into()));
    }
    let Some(bracketed) = address.trim().strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']') {
        Some((host, port)) if port.is_empty() || port.starts_with(':') => Ok((host, port.trim_start_matches(':'))),
        _ => Err(Error::Url("has a malformed IPv6 address; write it as in [::1]:5432".into())),
    }
}

fn decode(part: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(part).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded
        .map(String::from)
        .ok_or_else(|| Error::Url("has a %-escape that is not text; write a plain % as %25".into()))
}

fn unescaped() -> Error {
    Error::Url("is malformed; parameters are NAME=VALUE, and in a password / is %2F, ? is %3F and @ is %40".into())
}
