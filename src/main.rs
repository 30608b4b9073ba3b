use std::process::ExitCode;

use clap::Parser;
use freshet::command::Arguments;

/// It also serves librdkafka's `malloc`, which is called for every record.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // One thread makes the records and another frees them. Pages that are given up whole come back in order, which
    // costs fewer cache misses than their lists of free blocks.
    mimalloc::option_set(mimalloc::sys::mi_option_page_full_retain, 0);
    Arguments::parse().run()
}
