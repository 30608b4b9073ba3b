//! From a config and a record's bytes to events, with no server.

mod avro;
mod config;
mod json;
mod manual;
mod outcomes;
mod pipeline;
mod protobuf;
mod query;
mod random_avro;
mod random_protobuf;
mod shapes;
mod trees;
