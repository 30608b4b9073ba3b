//! What features mean: windows, aggregates, and the row that they make for one key.

mod aggregate;
mod evaluate;
mod kind;
mod row;
mod view;
mod window;

pub use aggregate::{Accumulator, Aggregate, Id, Point, Reads};
pub use evaluate::{Evaluation, Evaluator, Reach, Span, Summary};
pub use kind::{Input, Kind};
pub use row::{Cell, CellType, Cells, Datum, Mark, NO_ROW, Plain};
pub use view::{By, Column, ColumnMask, Feature, Formula, View};
pub use window::{Shape, Spread, Window, session_end};
