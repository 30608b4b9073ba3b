//! Features that cannot be right are refused, with the remedy.

use crate::rig::{config_of, parse};

#[test]
fn each_mistake_names_its_remedy() {
    let cases = [
        ("aggregate = 'top', value = 'item', windows = '1h'", "needs `k`"),
        ("aggregate = 'top', value = 'item', k = 300, windows = '1h'", "above `max_keys`"),
        ("aggregate = 'quantile', value = 'price', windows = '1h'", "needs `q`"),
        ("aggregate = 'quantile', value = 'price', q = 90, windows = '1h'", "from 0 to 1"),
        ("aggregate = 'quantile', value = 'price', q = nan, windows = '1h'", "from 0 to 1"),
        ("aggregate = 'decayed', windows = '1h'", "needs a `half_life`"),
        ("aggregate = 'decayed', half_life = '0s', windows = '1h'", "make it longer"),
        ("aggregate = 'distinct', windows = '1h'", "needs a `value`"),
        ("aggregate = 'count', q = 0.5, windows = '1h'", "only `quantile` takes it"),
        ("aggregate = 'count', max_keys = 5, windows = '1h'", "only `top` or `by` takes it"),
        ("aggregate = 'count', by = 'page', max_keys = 0, windows = '1h'", "from 1 to 10000"),
        ("aggregate = 'count', by = 'pages', windows = '1h'", "did you mean `page`"),
        ("aggregate = 'count', windows = 'sessions'", "or `session` or `today`"),
        ("aggregate = 'count', gap = '5m', windows = '1h'", "only the window `session` takes it"),
        ("aggregate = 'count', gap = '0s', windows = 'session'", "from 5s to 1d"),
        ("aggregate = 'count', longest = '10m', windows = 'session'", "change `longest`"),
        ("aggregate = 'count', gap = '10m', hop = '601s', windows = 'session'", "set `hop`"),
        ("aggregate = 'count', windows = 'today'", "needs a `timezone`"),
        ("aggregate = 'count', timezone = 'Mars/Olympus', windows = 'today'", "no time zone is called"),
        ("formula = '1', timezone = 'UTC', windows = 'today'", "a formula only reads other features"),
        ("formula = 'pages', windows = '1h'", "is not a number"),
        ("aggregate = 'count', by = 'page', windows = '1h'", "add `exact = true`"),
        ("aggregate = 'max', value = 'price', events = 'seen', windows = '1h'", "add `exact = true`"),
    ];
    let pages = "{ name = 'pages', aggregate = 'count', by = 'page', events = 'click', windows = '1h' }";
    for (keys, remedy) in cases {
        let config = config_of(&format!("{pages},\n{{ name = 'it', {keys} }}"), "sampling.seen = 0.1");
        let error = parse(&config).err().unwrap_or_else(|| panic!("{keys} was accepted"));
        assert!(error.contains(remedy), "{keys}: {error}");
    }
}
