//! Reads a sandbox's JSON one level at a time, so that a hostile body takes little more memory than its own bytes.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The limit for each object that is inspected. Schemas and tool arguments are not inspected.
const MEMBERS_MAX: usize = 256;

/// Has no member twice, so the provider cannot read another value than the one that was checked.
pub(super) struct Object<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    pub fn parse(json: &'a RawValue) -> Result<Self, String> {
        json.deserialize_map(Members).map_err(|error| error.to_string())
    }

    /// A null or an empty list is as good as no member.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let is_empty_list = |json: &str| json.strip_prefix('[').is_some_and(|rest| rest.trim_start() == "]");
        self.0.get(name).copied().filter(|json| json.get() != "null" && !is_empty_list(json.get()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|name| self.get(name).is_some())
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, String> {
        self.get(name).map(|json| text(json).ok_or_else(|| format!("`{name}` is not a string"))).transpose()
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        Self::parse(self.get(name)?).ok()
    }
}

pub(super) fn text(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).ok()
}

/// Visits `json` if it is an object, or each object in it if it is a list.
pub(super) fn each_object<'a>(
    json: &'a RawValue,
    mut visit: impl FnMut(Object<'a>) -> Result<(), String>,
) -> Result<(), String> {
    let mut item = |json: &'a RawValue| match json.get().as_bytes()[0] {
        b'{' => visit(Object::parse(json)?),
        b'[' => Err("a list within a list".into()),
        _ => Ok(()),
    };
    if !json.get().starts_with('[') {
        return item(json);
    }
    json.deserialize_seq(Items(item)).map_err(|error| error.to_string())?
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Object<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            // Servers written in Go take `Model` for `model`.
            let name = name.to_uppercase().to_lowercase();
            if members.contains_key(&name) {
                return Err(A::Error::custom(format!("duplicate member `{name:.64}`")));
            }
            if members.len() == MEMBERS_MAX {
                return Err(A::Error::custom(format!("an object with over {MEMBERS_MAX} members")));
            }
            members.insert(name, value);
        }
        Ok(Object(members))
    }
}

struct Items<F>(F);

impl<'a, F: FnMut(&'a RawValue) -> Result<(), String>> Visitor<'a> for Items<F> {
    type Value = Result<(), String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut outcome = Ok(());
        while let Some(item) = items.next_element()? {
            outcome = outcome.and_then(|()| (self.0)(item));
        }
        Ok(outcome)
    }
}
