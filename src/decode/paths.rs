//! The paths that a config names, as the tree that every format's decoder follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost_reflect::MessageDescriptor;

use super::protobuf::Message;

/// Where paths start: at the record, or at each element of one of its lists.
pub type ScopeId = usize;

pub const RECORD: ScopeId = 0;

/// Gives each path its slot, and each list its scope.
#[derive(Clone, Debug)]
pub struct Paths(Vec<Scope>);

#[derive(Clone, Debug, Default)]
struct Scope {
    /// The path of its list, from the record.
    prefix: String,
    values: Vec<String>,
    lists: Vec<(String, ScopeId)>,
}

/// A list of one scope, whose elements are another.
#[derive(Clone, Copy, Debug)]
pub struct List {
    pub index: usize,
    pub elements: ScopeId,
}

/// How many slots and lists a scope has.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub slots: usize,
    pub(super) lists: usize,
}

impl Default for Paths {
    fn default() -> Self {
        Self(vec![Scope::default()])
    }
}

impl Paths {
    pub fn slot(&mut self, scope: ScopeId, path: &str) -> usize {
        let values = &mut self.0[scope].values;
        values.iter().position(|known| known == path).unwrap_or_else(|| {
            values.push(path.to_owned());
            values.len() - 1
        })
    }

    pub fn list(&mut self, scope: ScopeId, path: &str) -> List {
        let index = self.0[scope].lists.iter().position(|(known, _)| known == path).unwrap_or_else(|| {
            let (prefix, elements) = (joined(&self.0[scope].prefix, path), self.0.len());
            self.0.push(Scope { prefix, ..Scope::default() });
            self.0[scope].lists.push((path.to_owned(), elements));
            self.0[scope].lists.len() - 1
        });
        List { index, elements: self.0[scope].lists[index].1 }
    }

    pub fn size(&self, scope: ScopeId) -> Size {
        Size { slots: self.0[scope].values.len(), lists: self.0[scope].lists.len() }
    }

    /// `embedded` says which fields hold a message, by their path from the record or from their element.
    pub fn want(&self, embedded: &BTreeMap<String, MessageDescriptor>) -> Want {
        self.want_of(RECORD, embedded)
    }

    fn want_of(&self, id: ScopeId, embedded: &BTreeMap<String, MessageDescriptor>) -> Want {
        let (scope, mut want) = (&self.0[id], Want { scope: id, ..Want::default() });
        for (slot, path) in scope.values.iter().enumerate() {
            want.insert(path, &|end| end.slot = Some(slot));
        }
        for (index, (path, elements)) in scope.lists.iter().enumerate() {
            let each = Arc::new(Each { index, size: self.size(*elements), element: self.want_of(*elements, embedded) });
            want.insert(path, &|end| end.each = Some(Arc::clone(&each)));
        }
        want.embed(".", &|path| embedded.get(&joined(&scope.prefix, path)).or(embedded.get(path)));
        want
    }
}

fn joined(outer: &str, inner: &str) -> String {
    match (outer, inner) {
        ("" | ".", path) | (path, ".") => path.to_owned(),
        _ => format!("{outer}.{inner}"),
    }
}

/// What is wanted of one value.
#[derive(Clone, Debug, Default)]
pub struct Want {
    scope: ScopeId,
    /// For the value itself.
    pub(super) slot: Option<usize>,
    pub(super) each: Option<Arc<Each>>,
    /// A key may have dots itself, so what is left of a path is here whole as well as in parts.
    pub(super) keys: Vec<(Box<str>, Want)>,
    pub(super) embedded: Option<Arc<(Message, Offers)>>,
}

/// What is wanted of a list's elements.
#[derive(Debug)]
pub(super) struct Each {
    pub index: usize,
    pub size: Size,
    pub element: Want,
}

impl Want {
    /// Whether anything within the value is wanted.
    #[inline]
    pub(super) fn goes_on(&self) -> bool {
        !self.keys.is_empty() || self.each.is_some()
    }

    /// Each whole path from here.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().filter(|(_, want)| want.slot.is_some() || want.each.is_some()).map(|(key, _)| &**key)
    }

    pub(super) fn key(&self, name: &str) -> Option<&Self> {
        self.keys.iter().find(|(key, _)| **key == *name).map(|(_, want)| want)
    }

    /// The keys without dots, then those with. Read in this order, a whole key replaces what its parts led to.
    pub(super) fn passes(&self) -> [Vec<(&str, &Self)>; 2] {
        let keys = self.keys.iter().map(|(key, want)| (&**key, want));
        keys.partition(|(key, _)| !key.contains('.')).into()
    }

    fn insert(&mut self, path: &str, mark: &dyn Fn(&mut Self)) {
        if path == "." {
            return mark(self);
        }
        mark(self.child(path));
        if let Some((head, rest)) = path.split_once('.').filter(|(_, rest)| !["", "."].contains(rest)) {
            self.child(head).insert(rest, mark);
        }
    }

    fn child(&mut self, name: &str) -> &mut Self {
        let index = self.keys.iter().position(|(key, _)| **key == *name).unwrap_or_else(|| {
            self.keys.push((name.into(), Self { scope: self.scope, ..Self::default() }));
            self.keys.len() - 1
        });
        &mut self.keys[index].1
    }

    fn embed<'m>(&mut self, path: &str, message_at: &dyn Fn(&str) -> Option<&'m MessageDescriptor>) {
        self.keys.iter_mut().for_each(|(key, want)| want.embed(&joined(path, key), message_at));
        if let Some(descriptor) = message_at(path) {
            let mut offers = Offers::default();
            self.embedded = Some(Arc::new((Message::compile(descriptor, self, &mut offers), offers)));
        }
    }
}

/// The slots and lists that a schema can fill.
#[derive(Clone, Debug, Default)]
pub struct Offers(BTreeSet<(ScopeId, Option<usize>)>);

impl Offers {
    pub fn has_slot(&self, scope: ScopeId, slot: usize) -> bool {
        self.0.contains(&(scope, Some(slot)))
    }

    pub fn has_list(&self, list: List) -> bool {
        self.0.contains(&(list.elements, None))
    }

    pub fn include(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub(super) fn scalar(&mut self, want: &Want) {
        self.0.extend(want.slot.map(|slot| (want.scope, Some(slot))));
    }

    pub(super) fn list(&mut self, each: &Each) {
        self.0.insert((each.element.scope, None));
    }

    /// JSON may hold anything, and so may any text.
    pub fn anything(&mut self, want: &Want) {
        self.scalar(want);
        if let Some(embedded) = &want.embedded {
            return self.include(&embedded.1);
        }
        want.keys.iter().for_each(|(_, inner)| self.anything(inner));
        if let Some(each) = &want.each {
            self.list(each);
            self.anything(&each.element);
        }
    }
}
