use serde_json::json;

use super::{expect_in_every_sink, with_every_sink};
use crate::{
    import::{line, save},
    sinks::add_view,
    support::{
        now,
        pipeline::Pipeline,
        process::scratch,
        traffic::{Record, click, event},
    },
};

#[test]
fn users_go_from_every_view_and_sink_and_stay_gone() {
    let (mut pipeline, folder) = (with_every_sink(Pipeline::new().counting_clicks(&["24h"])), scratch());
    add_view(&mut pipeline, "pair", &["page_id", "user_id"], "24h");
    add_view(&mut pipeline, "page", &["page_id"], "24h");
    let on_home = |record| Record { page: "home", ..record };
    let sent = ["ann", "bob", "a|b", "zoe"].map(|user| on_home(click(user)));
    let unsent = on_home(event("item_click", "ann", now() - 1_000));
    let worker = pipeline.start().ready();
    pipeline.send(sent.clone());
    pipeline.expect_progress();

    let (list, file) = (folder.path().join("gone.txt"), folder.path().join("old.jsonl"));
    let list = save(&list, ["\u{feff}bob\r\n\r\na|b \r\n".into()]);
    let said = pipeline.command(&["forget", "user", "ann", "--keys", list]).succeeded();
    assert!(said.contains(" 3 keys") && said.contains("views: user, pair\n"), "{said}");
    let keys =
        |pipeline: &Pipeline| ["user", "pair"].map(|view| Vec::from_iter(pipeline.rows_of(view).unwrap().into_keys()));
    pipeline.expect_progress();
    assert_eq!(keys(&pipeline), [["zoe"], ["home|zoe"]]);
    expect_in_every_sink(&mut pipeline, "user", "bob", json!({ "clicks_24h": 0 }));
    expect_in_every_sink(&mut pipeline, "pair", r"home|a\|b", json!({ "clicks_24h": 0 }));
    expect_in_every_sink(&mut pipeline, "page", "home", json!({ "clicks_24h": 4 }));

    worker.stop();
    pipeline.store.master().run(&["FLUSHALL"]);
    pipeline.send(sent.clone());
    pipeline.command(&["import", save(&file, sent.iter().chain([&unsent]).map(line))]).succeeded();
    let _worker = pipeline.start();
    pipeline.expect_progress();
    assert_eq!(keys(&pipeline), [["zoe"], ["home|zoe"]]);

    pipeline.send([on_home(click("ann"))]);
    expect_in_every_sink(&mut pipeline, "pair", "home|ann", json!({ "clicks_24h": 1 }));
    pipeline.command(&["verify"]).succeeded();
}

#[test]
fn a_request_that_could_erase_nothing_is_refused() {
    let (mut pipeline, folder) = (Pipeline::new(), scratch());
    add_view(&mut pipeline, "pair", &["page_id", "user_id"], "24h");
    let empty = folder.path().join("gone.txt");
    for (words, naming) in [
        (&["usr", "ann"][..], "did you mean `user`?"),
        (&["pair", "ann"], "give page_id|user_id"),
        (&["user", ""], "give user_id"),
        (&["user", "--keys", save(&empty, ["\n".into()])], "no key"),
        (&["user", "ann"], "there is no journal"),
    ] {
        pipeline.command(&[&["forget"], words].concat()).refused(&[naming]);
    }
}
