use std::path::Path;

use freshet::config::{Plan, parse};

const CONFIG: &str = r#"name = "recs"
shards = 4
[kafka]
brokers = "localhost:9092"
[registry]
url = "http://localhost:8081"
[[source]]
topics = ["events"]
aliases = { tap = "item_click" }
[source.fields]
event_id = "id"
event_type = "type"
time = ["at", "$kafka.timestamp"]
user_id = "user"
price = "extra.price"
[sampling]
item_exposure = 0.1
[[view]]
name = "user"
key = "user_id"
[[view.feature]]
name = "exposures"
aggregate = "count"
events = ["item_exposure"]
windows = ["1h"]
[[view.feature]]
name = "rate"
formula = "exposures / 60"
windows = "1h"
[[sink]]
type = "redis"
url = "redis://localhost:6379"
"#;

fn changed(from: &str, to: &str) -> Result<Plan, String> {
    assert!(CONFIG.contains(from), "{from}");
    let environment = |name: &str| (name == "SECRET").then(|| "hunter2".into());
    parse(&CONFIG.replacen(from, to, 1), Path::new("recs.toml"), &environment).map_err(|error| error.to_string())
}

#[test]
fn every_example_is_valid() {
    let paths: Vec<_> = std::fs::read_dir("config").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
        parse(&std::fs::read_to_string(path).unwrap(), path, &|_| Some("set".into())).unwrap();
    }
}

#[test]
fn an_error_has_its_line_its_cause_and_a_remedy() {
    let cases = [
        ("shards", "shard", 2, "unknown key `shard`", "did you mean `shards`?"),
        ("shards = 4", "shards = 0", 2, "`shards` is 0", "from 1 to"),
        ("shards = 4", "shards = 'four'", 2, "`shards` is text", "write a whole number"),
        ("\"recs\"", "\"my recs\"", 1, "`my recs`", "letters, digits"),
        ("\"recs\"", "\"${NAME}\"", 1, "NAME is not set", "set it"),
        ("\"localhost:9092\"", "'ssl://a:1,http://b:1'", 4, "each broker", "HOST:PORT"),
        ("brokers = \"localhost:9092\"", "", 3, "`brokers` is missing", "add it"),
        ("[registry]", "properties = { acks = 1 }\n[registry]", 5, "`acks` cannot be set", "remove it"),
        ("[[source]]", "[source]", 7, "`source` is a table", "[[source]]"),
        ("[\"events\"]", "[\"events\", \"events\"]", 8, "twice", "remove this one"),
        ("[\"events\"]", "\"recs.journal\"", 8, "own topic", "remove it"),
        ("aliases", "format = 'registy'\naliases", 9, "`registy`", "did you mean `registry`?"),
        ("aliases", "timezone = 'Shanghai'\naliases", 9, "`Shanghai`", "Asia/Shanghai"),
        ("aliases", "where = 'prize > 1'\naliases", 9, "no field `prize`", "did you mean `price`?"),
        ("aliases", "timezone = { pth = 'z' }\naliases", 9, "`pth`", "did you mean `path`?"),
        ("aliases", "format = 'protobuf'\naliases", 9, "needs `message`", "shop.Event"),
        ("aliases", "message = 'shop.Event'\naliases", 9, "is for format", "set that"),
        ("aliases", "embedded.body = 'shop.Event'\naliases", 9, "needs Protobuf descriptors", "protoc"),
        ("aliases", "descriptors = 'no.pb'\nembedded.a = 'A'\naliases", 9, "cannot read no.pb", "relative to"),
        ("aliases", "descriptors = 'LICENSE'\nembedded.a = 'A'\naliases", 9, "cannot read LICENSE", "protoc"),
        ("aliases", "each = '$kafka.key'\naliases", 9, "is no list", "name one"),
        ("aliases", "emit = [{ event_type = 'a', fields.time = 't' }]\naliases", 9, "own `time`", "remove it"),
        ("[\"events\"]", "'events_*'", 8, "`events_*`", "regular expression with ^"),
        ("[\"events\"]", "'^events_('", 8, "no regular expression", "such as"),
        ("event_id = \"id\"", "", 10, "lacks `event_id`", "add its path"),
        ("$kafka.timestamp", "$kafka.time", 13, "`$kafka.time`", "did you mean `$kafka.timestamp`?"),
        ("\"extra.price\"", "7", 15, "not a path", "write a path"),
        ("0.1", "10", 17, "10 is not a rate", "such as 0.1"),
        ("item_exposure =", "item_exposur =", 17, "no feature reads", "did you mean `item_exposure`?"),
        ("key = \"user_id\"", "key = \"userid\"", 20, "no field `userid`", "did you mean `user_id`?"),
        ("\"count\"", "\"cuont\"", 23, "`cuont`", "did you mean `count`?"),
        ("\"count\"", "\"sum\"", 23, "needs a `value`", "name a field"),
        ("\"count\"", "'recent'\nk = 3\nvalue = 'price'", 22, "is sampled", "exact = true"),
        ("[\"item_exposure\"]", "[\"tap\"]", 24, "is an alias", "write `item_click`"),
        ("events = [\"item_exposure\"]", "where = \"'tap' = event_type\"", 24, "is an alias", "write `item_click`"),
        (
            "events = [\"item_exposure\"]",
            "where = \"price > 1 OR event_type NOT IN ('a', 'tap')\"",
            24,
            "alias",
            "`item_click`",
        ),
        ("[\"events\"]", "'events'\nwhere = \"event_type <> 'tap'\"", 9, "is an alias", "write `item_click`"),
        ("exposures / 60", "exposures_5m / 60", 28, "`exposures_5m`", "write one of `exposures_1h`"),
        ("windows = \"1h\"", "windows = \"5m\"", 28, "`exposures_5m`", "add the window to its feature"),
        ("[\"1h\"]", "[\"1 hour\"]", 25, "not a duration", "such as 5m"),
        ("exposures / 60", "exposure / 60", 28, "`exposure`", "did you mean `exposures`?"),
        ("redis://localhost", "localhost", 32, "`url` is not valid", "redis://localhost:6379"),
    ];
    let faults = cases.into_iter().filter_map(|(from, to, line, cause, remedy)| {
        let error = changed(from, to).err().unwrap_or(format!("{to} was accepted"));
        let is_right = error.starts_with(&format!("recs.toml:{line}:")) && error.contains(cause);
        (!is_right || !error.contains(remedy)).then_some(error)
    });
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_error_points_at_the_text() {
    let error = changed("key = \"user_id\"", "key = \"usr\"").unwrap_err();
    assert!(error.ends_with("\n   20 | key = \"usr\"\n      |       ^^^^^"), "{error}");
}

#[test]
fn no_error_shows_a_secret() {
    let cases = [
        ("redis://localhost", "redis://me:hunter2/x@localhost"),
        ("redis://localhost:6379\"", "redis://me:hunter2@localhost"),
        ("http://localhost", "htp://me:${SECRET}@localhost"),
        ("localhost:9092", "me:hunter2@localhost:9092"),
        ("[registry]", "properties = \"sasl.password=hunter2\"\n[registry]"),
        ("[registry]", "properties = \"sasl.password=${SECRET}\"\n[registry]"),
        ("[registry]", "properties = { \"sasl.password\" = hunter2 }\n[registry]"),
        ("[registry]", "[kafka.properties]\n\"sasl.password\" = [\n\"hunter2\" \"x\"]\n[registry]"),
        ("[registry]", "[kafka.properties]\n'ssl.key.pem' = '''\nAA==\nhunter2\u{1}'''\n[registry]"),
        ("[registry]", "properties.'ssl.key.location' = '-----hunter2'\n[registry]"),
        ("[registry]", "[kafka.own]\nbrokers = 'b:1'\npw = 'hunter2'\n[registry]"),
        ("[kafka]", "registry.pwd = 'hunter2'\n[kafka]"),
        ("type = \"redis\"", "type = \"redis\"\nkey = \"hunter2\""),
        ("[registry]", "[registry]\npasswd = \"hunter2\""),
        ("[registry]", "[registry]\napi_key = \"hunter2\""),
        ("type = \"redis\"", "type = \"redis\"\nauth = \"hunter2\""),
        ("type = \"redis\"", "type = \"redis\"\nmaster = \"m\"\npassword = 2222"),
    ];
    let errors = cases.map(|(from, to)| changed(from, to).unwrap_err());
    let leaks: Vec<_> = errors.iter().filter(|error| error.contains("hunter2") || error.contains("2222")).collect();
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn a_plan_prints_without_its_secrets() {
    let plan = changed(
        "[registry]\nurl = \"http://localhost:8081",
        "properties = { sasl.password = '${SECRET}' }\n[registry]\nurl = \"http://me:${SECRET}@localhost:8081?k=hunter2",
    );
    let plan = plan.unwrap();
    assert_eq!(plan.kafka.source.properties["sasl.password"].0, "hunter2");
    assert!(!format!("{plan:?} {}", plan.registry.as_ref().unwrap().url).contains("hunter2"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    assert_eq!(parse(&text, Path::new("recs.toml"), &|_| None).unwrap().shards, 4);
}
