#![no_main]

use bumpalo::Bump;
use freshet::expr::{Expr, Scope, compile};
use freshet::value::Value;

const FIELDS: [Value; 5] = [Value::None, Value::Bool(true), Value::Int(-3), Value::Float(1e308), Value::Text(b"aab_%")];

libfuzzer_sys::fuzz_target!(|sql: &str| {
    if let Ok(compiled) = compile(sql, |name| Ok(Expr::Field(name.len() % FIELDS.len()))) {
        let arena = Bump::new();
        let value = Scope::new(|field| FIELDS[field], &arena).value(&compiled.expr);
        assert!(value.number().is_none_or(f64::is_finite));
    }
});
