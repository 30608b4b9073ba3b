//! Which of the wanted paths a JSON Schema declares. Records are read without it.

use serde_json::Value as Json;

use super::{Offers, Want};

/// References may go round in circles.
const MOST_WORK: usize = 100_000;
const MOST_REFERENCES: usize = 64;

/// `others` are the files that it may refer to, each with its name.
pub fn declared(schema: &str, others: &[(&str, &str)], want: &Want) -> Result<Offers, String> {
    let parse = |text: &str| serde_json::from_str::<Json>(text).map_err(|error| error.to_string());
    let others = others.iter().map(|(name, text)| Ok((file_name(name), parse(text)?)));
    let (root, others) = (parse(schema)?, others.collect::<Result<Vec<_>, String>>()?);
    if ["properties", "items", "$ref", "allOf", "anyOf", "oneOf"].iter().all(|key| root.get(key).is_none()) {
        return Err("it declares no `properties`, so there is nothing to check: give the schema itself".into());
    }
    let mut walk = Walk { others: &others, offers: Offers::default(), work: 0, lacking: None };
    walk.visit((&root, &root), want, 0);
    walk.lacking.map_or(Ok(walk.offers), |to| Err(format!("it refers to `{to}`: give that file with --reference")))
}

fn file_name(place: &str) -> &str {
    place.rsplit('/').next().unwrap_or(place)
}

struct Walk<'s> {
    others: &'s [(&'s str, Json)],
    offers: Offers,
    work: usize,
    /// A reference that leads nowhere.
    lacking: Option<String>,
}

impl<'s> Walk<'s> {
    /// The file that a reference names, and the place in it.
    fn follow(&mut self, file: &'s Json, to: &str) -> Option<(&'s Json, &'s Json)> {
        let (name, pointer) = to.split_once('#').unwrap_or((to, ""));
        let other = self.others.iter().find(|(own, _)| *own == file_name(name)).map(|(_, other)| other);
        let found =
            if name.is_empty() { Some(file) } else { other }.and_then(|file| Some((file, file.pointer(pointer)?)));
        if found.is_none() {
            self.lacking = Some(to.into());
        }
        found
    }

    fn visit(&mut self, (file, schema): (&'s Json, &'s Json), want: &Want, references: usize) {
        self.work += 1;
        if self.work > MOST_WORK || references > MOST_REFERENCES || *schema == false || schema["type"] == "null" {
            return;
        }
        let referred = schema["$ref"].as_str().and_then(|to| self.follow(file, to));
        let choices = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        let parts: Vec<_> = choices.map(|choice| (file, choice)).chain(referred).collect();
        parts.iter().for_each(|part| self.visit(*part, want, references + 1));
        if let Some(properties) = schema["properties"].as_object() {
            let others = Some(&schema["additionalProperties"]).filter(|others| others.is_object());
            for (key, inner) in &want.keys {
                if let Some(declared) = properties.get(&**key).or(others) {
                    self.visit((file, declared), inner, 0);
                }
            }
        } else if let Some(items) = schema.get("items") {
            if let Some(each) = &want.each {
                self.offers.list(each);
                self.visit((file, items), &each.element, 0);
            }
        } else if parts.is_empty() {
            match schema["type"].as_str() {
                Some("integer" | "number" | "boolean") => self.offers.scalar(want),
                _ => self.offers.anything(want),
            }
        }
    }
}
