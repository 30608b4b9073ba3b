//! Files as people save them.

use csv::{QuoteStyle, Terminator, WriterBuilder};
use serde_json::json;

use super::{COLUMNS, Desk, csv, jsonl, table};
use crate::support::traffic::{Record, event};

#[test]
fn tables_give_the_same_rows_however_they_are_saved() {
    let (desk, records) = Desk::with_traffic(400);
    let (clean, header) = (csv(&records), COLUMNS.join(","));
    let body = clean.split_once('\n').unwrap().1;
    let quoted = table(&records, WriterBuilder::new().quote_style(QuoteStyle::Always));
    let semicolons = table(&records, WriterBuilder::new().delimiter(b';').terminator(Terminator::CRLF));
    let forms = [
        ("mark", format!("\u{feff}{clean}")),
        ("old_mac", table(&records, WriterBuilder::new().terminator(Terminator::Any(b'\r')))),
        ("excel", format!("sep=;\r\n{semicolons};;;;;;;;\r\n")),
        ("tabs", table(&records, WriterBuilder::new().delimiter(b'\t'))),
        ("titled", format!("Events, by user_id\n\nExported,today\n{header}\n  \n{body}\n\n")),
        ("worded", format!("{}\n{body}", header.to_uppercase().replace('_', " ").replace(',', " ,"))),
        ("padded", quoted.replace("\",\"", "\" , \"")),
        ("trailing", quoted.replace("\"\n\"", "\",\n\"")),
        ("unended", clean.trim_end().to_owned()),
    ];
    for (name, text) in forms {
        desk.expect(&[&desk.write(&format!("{name}.csv"), text)], &records);
    }
    let wide: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    desk.expect(&[&desk.write("wide.CSV", wide)], &records);
    desk.expect(&[&desk.write("bare.csv", body), "--columns", &header], &records);
    desk.at_the_end(&[&desk.path("bare.csv")]).refused(&["bare.csv", "no header", "--columns"]);
    desk.expect(&[&desk.write("e.jsonl", format!("\u{feff}\n{}", jsonl(&records).replace('\n', "\r\n")))], &records);
}

#[test]
fn a_number_in_a_local_form_is_never_misread() {
    let desk = Desk::new();
    let order = |price: &str| Record { extra: [("price", price.into())].into(), ..event("order", "ann", desk.at - 1) };
    let file = |prices: &[&str]| desk.write("e.csv", csv(&prices.iter().copied().map(order).collect::<Vec<_>>()));
    for price in ["12,5", "1,234.5", "1\u{a0}234", "(15)", "15-", "\u{2212}15", "１２", "€12"] {
        desk.at_the_end(&[&file(&["1", price])]).refused(&["e.csv, line 3", "extra.price", price, "-1234.5"]);
    }
    let local = file(&["12,5", "1.000", "2\u{a0}000,25", "-3"]);
    assert_eq!(desk.rows(desk.at_the_end(&[&local, "--decimal-comma"]))[0]["spend_24h"], 3009.75);
    for price in ["12.5", "0.125", ".500", "1234.567"] {
        desk.at_the_end(&[&file(&[price]), "--decimal-comma"]).refused(&["line 2", price]);
    }

    let semicolons = desk.write("s.csv", table(&[order("1.250")], WriterBuilder::new().delimiter(b';')));
    desk.at_the_end(&[&semicolons]).refused(&["1.250", "--decimal-point"]);
    for (option, spend) in [("--decimal-point", 1.25), ("--decimal-comma", 1250.0)] {
        assert_eq!(desk.rows(desk.at_the_end(&[&semicolons, option]))[0]["spend_24h"], spend);
    }

    let labels = desk.write("l.csv", format!("user_id;time;revenue\nann;{};2.500\n", desk.at));
    let events = file(&["1"]);
    for (options, revenue) in [(&["--decimal-comma"][..], json!(2500)), (&[], json!("2.500"))] {
        let ended = desk.backfill(&[&[&*events, "--labels", &labels][..], options].concat(), "out.jsonl");
        assert_eq!(desk.rows(ended)[0]["revenue"], revenue);
    }

    // Words are no value, as they are to a worker.
    let ended = desk.at_the_end(&[&file(&["2", "free", "NaN"])]);
    assert!(ended.stderr.contains("line 3: `price` is \"free\""), "{}", ended.stderr);
    assert_eq!(desk.rows(ended)[0]["spend_24h"], 2);
}

#[test]
fn whole_numbers_that_gained_a_point_are_the_same_keys() {
    let desk = Desk::new();
    let click = |user, item: &str, age| Record { item: item.into(), ..event("item_click", user, desk.at - age) };
    let file = desk.write("e.csv", csv(&[click("42.0", "1.0", 1), click("42.0", "1.1", 2)]));
    let row = desk.rows(desk.at_the_end(&[&file])).remove(0);
    assert_eq!((&row["user_id"], &row["recent_items_24h"]), (&"42".into(), &["1.0", "1.1"].into()));
}

#[test]
fn what_cannot_be_read_is_named() {
    let (desk, records) = Desk::with_traffic(50);
    let refused =
        |name, content: &[u8], naming: &[&str]| desk.at_the_end(&[&desk.write(name, content)]).refused(naming);
    refused("array.json", b"[\n{\"event_id\": 1}\n]", &["array.json", "JSON array", "jq"]);
    refused("e.xlsx", b"PK", &["e.xlsx", ".csv"]);
    refused("twice.csv", b"event_id,user_id,user_id\n", &["two columns", "user_id"]);
    let latin = [csv(&records).as_bytes(), b"1,order,1800000000,Ren\xe9,,,,,\n"].concat();
    refused("latin.csv", &latin, &["latin.csv", "save the file as UTF-8"]);
    refused("zoneless.csv", b"event_id,event_type,server_time,user_id\n1,order,2027-01-01 10:00,ann", &["timezone"]);
    refused("rounded.csv", b"event_id,event_type,server_time,user_id\n1,order,1.7944E+12,ann", &["spreadsheet"]);
    let ended = desk.at_the_end(&[&desk.write("empty.csv", "")]);
    assert!(ended.stderr.contains("no event counts") && desk.rows(ended).is_empty());
    let ended = desk.at_the_end(&[&desk.write("renamed.csv", csv(&records).replace("extra.price", "cost"))]);
    assert!(ended.stderr.contains("no column for `price`"), "{}", ended.stderr);
}
