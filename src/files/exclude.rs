//! The keys of those who asked to be forgotten.

use std::io::{Read, Write, stderr};

use anyhow::{Context, anyhow, ensure};
use bumpalo::Bump;
use hashbrown::HashSet;

use super::Place;
use super::key_list::parse_key_list;
use super::read::as_utf8;
use crate::config::{FieldId, Plan};
use crate::value::{Value, join};

#[derive(Debug, Default)]
pub struct Excluded {
    /// The key of the view that they belong to.
    pub fields: Vec<FieldId>,
    keys: HashSet<Box<[u8]>>,
}

impl Excluded {
    /// The file has a key on each line, as `forget` takes it.
    pub fn load(list: &Place, view: Option<&str>, plan: &Plan) -> anyhow::Result<Self> {
        let index = view.map_or(Ok(0), |name| plan.view_named(name)).map_err(anyhow::Error::msg)?;
        let fields = plan.views[index].key.clone();
        ensure!(
            view.is_some() || plan.views.iter().all(|other| fields.iter().all(|field| other.key.contains(field))),
            "the views have different keys: say whose keys {list} has, as in --exclude-view {}",
            plan.views[0].name
        );
        let bytes = list.read()?.with_context(|| format!("there is no file {list}: check its path"))?;
        let mut text = Vec::new();
        as_utf8(&*bytes).read_to_end(&mut text).with_context(|| format!("cannot read {list}: save it as UTF-8"))?;
        let field_names: Vec<_> = fields.iter().map(|field| plan.fields[*field].as_str()).collect();
        let key_list = parse_key_list(&text, &field_names).map_err(|error| anyhow!("{list}, {error}"))?;
        if let Some(line_number) = key_list.header_line {
            writeln!(stderr(), "{list}, line {line_number}: skipped as a header; repeat the line if it is a key")?;
        }
        Ok(Self { fields, keys: key_list.keys.into_iter().map(|key| key.into_bytes().into()).collect() })
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|key| &**key)
    }

    /// Whether the fields spell one of the keys.
    #[inline(always)]
    pub fn covers<'v>(&self, field: impl Fn(FieldId) -> Value<'v>) -> bool {
        !self.keys.is_empty() && self.has(&self.fields.iter().map(|part| field(*part)).collect::<Parts<'_>>())
    }

    fn has(&self, parts: &[Value<'_>]) -> bool {
        join(parts.iter().copied(), &Bump::new()).is_some_and(|key| self.keys.contains(key))
    }
}

type Parts<'v> = smallvec::SmallVec<[Value<'v>; 4]>;
