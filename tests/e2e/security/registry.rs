use std::{
    fs,
    sync::{Arc, Mutex},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};
use serde_json::{Value, json};

use super::{
    expect_logged,
    pki::{AUTHORITY, Files, SERVER, replace},
    serve_https,
};
use crate::support::{pipeline::Pipeline, process::scratch, registry::Registry, traffic::click};

/// The shared registry, for clients with a certificate and this `Authorization`.
fn locked_registry(authorization: String) -> Value {
    let url = serve_https(SERVER.acceptor(true), move |request| match request.authorization == authorization {
        true => Registry::shared().forward(request),
        false => Ok((401, json!({ "error_code": 401, "message": "refused" }).to_string())),
    });
    json!({ "url": url, "ca_file": AUTHORITY.certificate, "certificate_file": SERVER.certificate, "key_file": SERVER.key })
}

#[test]
fn a_user_can_be_in_the_url_or_beside_it() {
    let mut pipeline = Pipeline::new();
    let registry = locked_registry(format!("Basic {}", BASE64_STANDARD.encode("me:p@ss/word")));
    pipeline.send([click("ann")]);
    pipeline.config["registry"] = registry.clone();
    pipeline.command(&["check"]).refused(&["401"]);
    pipeline.config["registry"]["url"] = json!(registry["url"].as_str().unwrap().replace("//", "//me:p%40ss%2Fword@"));
    pipeline.command(&["check"]).succeeded();
    pipeline.config["registry"] = registry;
    pipeline.config["registry"]["username"] = json!("me");
    pipeline.config["registry"]["password"] = json!("p@ss/word");
    pipeline.command(&["check"]).succeeded();
    pipeline.config["registry"].as_object_mut().unwrap().remove("ca_file");
    pipeline.command(&["check"]).refused(&["certificate verify failed"]);
}

#[test]
fn records_wait_for_a_new_ca_and_a_new_token() {
    let (mut pipeline, folder, ca) = (Pipeline::new(), scratch(), Files::new("other", None));
    let token = folder.path().join("token");
    replace(&token, "stale");
    pipeline.config["registry"] = locked_registry("Bearer fresh".into());
    pipeline.config["registry"]["token_file"] = json!(token);
    pipeline.config["registry"]["ca_file"] = json!(ca.certificate);
    let worker = pipeline.start();
    pipeline.send_traffic(100);
    expect_logged(&worker, "certificate verify failed");
    replace(&ca.certificate, fs::read(&AUTHORITY.certificate).unwrap());
    replace(&token, "\u{feff}fresh\r\n");
    pipeline.expect_rows();
    assert!(pipeline.dead_letters().is_empty());
}

/// The tests' real registry has no GUIDs, so this one is scripted, with Confluent's answers.
#[test]
fn a_guid_in_a_header_leads_to_schemas_that_refer_to_others() {
    let field = |name, kind| json!({ "name": name, "type": kind });
    let record = |name, fields: Value| json!({ "type": "record", "name": name, "fields": fields }).to_string();
    let refer = |name, subject| json!([{ "name": name, "subject": subject, "version": 2 }]);
    let event =
        record("Event", json!([field("event_id", "string"), field("event_type", "string"), field("who", "Who")]));
    let proto = "syntax = 'proto3'; import 'a/who.proto'; message Other {}
        message Event { string event_id = 1; string event_type = 2; Who who = 3; }";
    let answers = json!({
        "/schemas/guids/01010101-0101-0101-0101-010101010101": { "schema": event, "references": refer("Who", "who") },
        "/subjects/who/versions/2":
            { "id": 8, "schema": record("Who", json!([field("id", "Id")])), "references": refer("Id", "id") },
        "/subjects/id/versions/2": { "id": 9, "schema": json!({ "type": "fixed", "name": "Id", "size": 3 }).to_string() },
        "/schemas/guids/02020202-0202-0202-0202-020202020202":
            { "schemaType": "PROTOBUF", "schema": proto, "references": refer("a/who.proto", "a/who.proto") },
        "/subjects/a%2Fwho.proto/versions/2":
            { "id": 7, "schemaType": "PROTOBUF", "schema": "syntax = 'proto3'; message Who { string id = 1; }" },
    });
    let unknown = Arc::new(Mutex::new(Vec::new()));
    let noted = unknown.clone();
    let url = serve_https(SERVER.acceptor(false), move |request| {
        let answer = answers.get(request.path.split('?').next().unwrap());
        noted.lock().unwrap().extend(answer.is_none().then(|| request.path.clone()));
        Ok(answer.map_or((500, String::new()), |answer| (200, answer.to_string())))
    });
    let mut pipeline = Pipeline::new().counting_clicks(&["1h"]);
    pipeline.config["registry"] = json!({ "url": url, "ca_file": AUTHORITY.certificate, "token": "any" });
    pipeline.config["source"][0]["fields"]["user_id"] = json!("who.id");
    let records: [(_, &[u8]); 2] = [
        (vec![1; 17], b"\x02a\x14item_clickann"),
        ([&[1][..], &[2; 16], &[2, 2]].concat(), b"\x0a\x01b\x12\x0aitem_click\x1a\x05\x0a\x03ann"),
    ];
    for (id, value) in records {
        let headers = OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&id) });
        pipeline.send_raw(BaseRecord::to(&pipeline.topic("click")).payload(value).headers(headers));
        pipeline.note(&click("ann"));
    }
    let _worker = pipeline.start();
    pipeline.expect_rows();
    assert_eq!(*unknown.lock().unwrap(), [""; 0]);
}
