//! The manual's configs, commands and links, and the config's JSON Schema.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use freshet::command::Arguments;
use prost::Message;
use regex_lite::Regex;
use serde_json::Value as Json;
use toml::{Table, Value};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SHOP: &str = include_str!("../../config/shop.toml");
const PROTO: &str = "syntax = 'proto3'; package shop; message Event {} message Order {}";

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "benches/race/README.md"];
    let paths = docs.chain(others.map(|name| Path::new(ROOT).join(name)));
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let of_page = |(path, text): (PathBuf, String)| -> Vec<_> {
        let opened = text.split(&format!("```{language}\n")).skip(1).map(str::to_owned).collect::<Vec<_>>();
        opened.iter().map(|rest| (path.clone(), rest.split("```").next().unwrap().to_owned())).collect()
    };
    pages().into_iter().flat_map(of_page).collect()
}

/// An excerpt's tables go into the first of their kind, but a sink or a feature stands alone.
fn merge(whole: &mut Value, key: &str, excerpt: Value) {
    match (whole.get_mut(key), excerpt) {
        (Some(inner @ Value::Table(_)), Value::Table(table)) => {
            table.into_iter().for_each(|(key, value)| merge(inner, &key, value));
        }
        (Some(Value::Array(all)), given) if ["source", "view"].contains(&key) => {
            let table = given.get(0).unwrap_or(&given).as_table().unwrap().clone();
            table.into_iter().for_each(|(key, value)| merge(&mut all[0], &key, value));
        }
        (_, value) => drop(whole.as_table_mut().unwrap().insert(key.into(), value)),
    }
}

/// The shop's config, changed as the excerpt says.
fn in_context(excerpt: &str) -> Value {
    let (mut config, schema) = (Value::Table(SHOP.parse().unwrap()), freshet::config::schema());
    config.as_table_mut().unwrap().remove("sampling");
    let every_type = toml::toml!(name = "every_type" key = "user_id" feature = [{ name = "n", aggregate = "count", windows = "1h" }]);
    config["view"].as_array_mut().unwrap().push(every_type.into());
    for (key, value) in excerpt.parse::<Table>().unwrap() {
        let table = match key.as_str() {
            top if schema["properties"].get(top).is_some() => &mut config,
            "feature" => &mut config["view"][0],
            _ => &mut config["source"][0],
        };
        merge(table, &key, value);
    }
    config
}

#[test]
fn every_config_in_the_manual_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("shop.proto"), PROTO).unwrap();
    let descriptors = protox::compile(["shop.proto"], [folder.path()]).unwrap();
    fs::write(folder.path().join("desc.pb"), descriptors.encode_to_vec()).unwrap();
    let (blocks, file) = (blocks("toml"), folder.path().join("freshet.toml"));
    assert!(blocks.len() > 10);
    let errors = blocks.iter().filter_map(|(page, excerpt)| {
        let text = toml::to_string(&in_context(excerpt)).unwrap();
        let error = freshet::config::parse(&text, &file, &|name| Some(name.to_lowercase())).err()?;
        Some(format!("{}:\n{excerpt}{error}\n\n", page.display()))
    });
    let errors: String = errors.collect();
    assert!(errors.is_empty(), "{errors}");
}

/// The first key or choice in the value that the schema does not allow.
fn stranger(value: &Json, schema: &Json, root: &Json) -> Option<String> {
    if let Some(reference) = schema["$ref"].as_str() {
        return stranger(value, root.pointer(&reference[1..]).unwrap(), root);
    } else if let Some(first) = schema["anyOf"].get(0).or(schema["allOf"].get(0)) {
        return stranger(value, first, root);
    }
    match value {
        Json::Object(table) => table.iter().find_map(|(key, value)| match schema["properties"].get(key) {
            Some(inner) => stranger(value, inner, root),
            None => (schema["additionalProperties"] == false).then(|| key.clone()),
        }),
        Json::Array(items) => items.iter().find_map(|item| stranger(item, &schema["items"], root)),
        choice => schema["enum"].as_array().filter(|all| !all.contains(choice)).map(|_| choice.to_string()),
    }
}

#[test]
fn the_schema_allows_the_examples_and_no_misspelling() {
    let schema = freshet::config::schema();
    let judge = |config: Value| stranger(&serde_json::to_value(config).unwrap(), &schema, &schema);
    for (page, excerpt) in blocks("toml") {
        assert_eq!(judge(in_context(&excerpt)), None, "{}", page.display());
    }
    assert_eq!(judge(in_context("feature = [{ window = '1h' }]")).unwrap(), "window");
    assert_eq!(judge(in_context("feature = [{ aggregate = 'cnt' }]")).unwrap(), "\"cnt\"");
}

#[test]
fn every_command_in_the_manual_is_understood() {
    let script: String = blocks("sh").into_iter().map(|(_, block)| block.replace("\\\n", " ")).collect();
    let commands: Vec<_> = script.lines().filter(|line| line.starts_with("freshet ")).collect();
    assert!(commands.len() > 10);
    for command in commands {
        let words = command.split(['#', '>', '|']).next().unwrap().split_whitespace();
        if let Err(error) = Arguments::try_parse_from(words) {
            panic!("{command}\n{error}");
        }
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let anchor_of = |heading: &str| {
        let letters = heading.trim_start_matches('#').trim().chars();
        letters.filter(|each| each.is_alphanumeric() || " -_".contains(*each)).collect::<String>().replace(' ', "-")
    };
    for (page, text) in pages() {
        for (whole, [file, anchor]) in link.captures_iter(&text).map(|found| found.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            assert!(target.exists(), "{}: {whole}", page.display());
            if !anchor.is_empty() {
                let text = fs::read_to_string(target).unwrap().to_lowercase();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|heading| anchor_of(heading) == anchor), "{}: {whole}", page.display());
            }
        }
    }
}
