//! Random paths and lists, answered from a tree and by a decoder.

use std::collections::BTreeMap;

use bumpalo::Bump;
use fastrand::Rng;
use freshet::decode::{Decoder, Found, Paths, RECORD, Schema, ScopeId};
use freshet::wire::Malformed;
use serde_json::{Value as Tree, json};

#[derive(Debug, Default)]
pub struct Query {
    paths: Vec<String>,
    lists: Vec<(String, Query)>,
}

impl Query {
    pub fn of(paths: &[&str]) -> Self {
        Self { paths: paths.iter().map(ToString::to_string).collect(), lists: Vec::new() }
    }

    pub fn with_list(mut self, path: &str, elements: Self) -> Self {
        self.lists.push((path.into(), elements));
        self
    }

    /// With paths from each of these trees.
    pub fn any(random: &mut Rng, trees: &[&Tree]) -> Self {
        let mut query = Self::default();
        for tree in trees.iter().cycle().take(random.usize(..16)) {
            let path = any_path(random, tree);
            match at(tree, &path) {
                Some(Tree::Array(items)) if random.u8(..4) > 0 && query.lists.iter().all(|list| list.0 != path) => {
                    query.lists.push((path, Self::any(random, &items.iter().collect::<Vec<_>>())));
                }
                _ if !query.paths.contains(&path) => query.paths.push(path),
                _ => {}
            }
        }
        query
    }

    /// `[the text at each path, each list's answers]`, from a tree whose every scalar is its text.
    pub fn answer(&self, tree: &Tree) -> Tree {
        let text = |path: &String| Some(at(tree, path)?.as_str().filter(|text| !text.is_empty())?.to_owned());
        let list = |(path, query): &(String, Self)| -> Tree {
            let items = at(tree, path).map(opened).and_then(|list| list.as_array().cloned());
            items.iter().flatten().map(|item| query.answer(item)).collect()
        };
        json!([self.paths.iter().map(text).collect::<Tree>(), self.lists.iter().map(list).collect::<Tree>()])
    }

    pub fn compile(&self, schema: &Schema) -> Compiled {
        let mut paths = Paths::default();
        self.add_to(&mut paths, RECORD);
        Compiled { decoder: Decoder::compile(schema, &paths.want(&BTreeMap::new())).unwrap(), paths }
    }

    fn add_to(&self, paths: &mut Paths, scope: ScopeId) {
        self.paths.iter().for_each(|path| _ = paths.slot(scope, path));
        for (path, query) in &self.lists {
            let list = paths.list(scope, path);
            query.add_to(paths, list.elements);
        }
    }
}

pub struct Compiled {
    decoder: Decoder,
    paths: Paths,
}

impl Compiled {
    /// As [`Query::answer`].
    pub fn answer(&self, bytes: &[u8]) -> Result<Tree, Malformed> {
        let arena = Bump::new();
        let mut found = Found::new(self.paths.size(RECORD), &arena);
        // Twice, since nothing may be left over from the record before.
        (0..2).try_for_each(|_| self.decoder.decode(bytes, &mut found))?;
        Ok(as_answer(&found, &arena))
    }

    /// The text at each path, with `-` for none.
    pub fn texts(&self, bytes: &[u8]) -> Result<String, Malformed> {
        let answer = self.answer(bytes)?;
        Ok(answer[0].as_array().unwrap().iter().map(|text| text.as_str().unwrap_or("-")).collect::<Vec<_>>().join(" "))
    }

    pub fn allocations(&self, bytes: &[u8]) -> u64 {
        let arena = Bump::with_capacity(1 << 20);
        let mut found = Found::new(self.paths.size(RECORD), &arena);
        allocation_counter::measure(|| self.decoder.decode(bytes, &mut found).unwrap()).count_total
    }
}

fn as_answer<'a>(found: &Found<'a>, arena: &'a Bump) -> Tree {
    let texts = found.slots.iter().map(|slot| slot.text(arena).map(|text| str::from_utf8(text).unwrap()));
    let lists = found.lists.iter().map(|list| list.iter().map(|element| as_answer(element, arena)).collect::<Tree>());
    json!([texts.collect::<Tree>(), lists.collect::<Tree>()])
}

fn at(tree: &Tree, path: &str) -> Option<Tree> {
    if path == "." {
        return Some(tree.clone());
    }
    let tree = opened(tree.clone());
    tree.get(path).cloned().or_else(|| path.split_once('.').and_then(|(head, rest)| at(tree.get(head)?, rest)))
}

/// JSON text as its tree.
fn opened(tree: Tree) -> Tree {
    let text = tree.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
    text.and_then(|text| serde_json::from_str(text).ok()).map_or(tree, crate::trees::with_texts)
}

/// Mostly a path that the tree has, and sometimes one that stops short or goes astray.
fn any_path(random: &mut Rng, tree: &Tree) -> String {
    let (mut parts, mut tree) = (Vec::new(), opened(tree.clone()));
    while let Some(object) = tree.as_object().filter(|object| !object.is_empty() && random.u8(..12) > 0) {
        let (key, inner) = object.iter().nth(random.usize(..object.len())).unwrap();
        parts.push(key.clone());
        tree = opened(inner.clone());
    }
    if random.u8(..10) == 0 {
        parts.push("astray".into());
    }
    if parts.is_empty() { ".".into() } else { parts.join(".") }
}
