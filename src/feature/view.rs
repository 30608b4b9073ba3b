//! A view: a key and the features computed for it.

use std::collections::BTreeSet;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::{Accumulator, Aggregate, CellType, Kind, Plain, Reads, Window};
use crate::config::FieldId;
use crate::expr::Compiled;
use crate::time::Millis;

/// A set of columns, in which those 32 apart share a bit. A bit too many only writes a field that had not changed.
pub type ColumnMask = u32;

#[derive(Debug)]
pub struct View {
    pub name: String,
    pub key: Vec<FieldId>,
    pub features: Vec<Feature>,
    /// A row's first cells.
    pub columns: Vec<Column>,
    /// The columns whose window is a session.
    pub sessions: Vec<usize>,
    /// The cells after the columns.
    pub formulas: Vec<Formula>,
    /// The event types that it reads.
    pub kinds: Vec<Kind>,
    /// For each cell, the columns that it depends on.
    pub depends: Vec<ColumnMask>,
    /// Differs when the names of the cells do.
    pub shape: u64,
    pub horizon: Millis,
}

#[derive(Debug)]
pub struct Feature {
    pub name: String,
    pub aggregate: Aggregate,
    /// Every type when there is no list.
    pub events: Option<Vec<String>>,
    pub value: Option<Compiled>,
    pub filter: Option<Compiled>,
    /// Reads the events that sampling drops, too, and all at weight 1.
    pub exact: bool,
    pub by: Option<By>,
    /// Indexes into [`View::columns`].
    pub columns: Range<usize>,
    /// Whether one of those is a session, which its events then keep open for all the view's features.
    pub in_session: bool,
}

/// Makes a feature a map, with a result for each text of `sql`.
#[derive(Debug)]
pub struct By {
    pub sql: Compiled,
    pub max_keys: usize,
}

/// A feature in one of its windows.
#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub feature: usize,
    pub window: Window,
}

#[derive(Debug)]
pub struct Formula {
    pub name: String,
    pub sql: Compiled,
}

impl Feature {
    pub fn cell_type(&self) -> CellType {
        if self.by.is_some() { CellType::Map(self.aggregate.gives()) } else { CellType::Plain(self.aggregate.gives()) }
    }

    pub fn accumulator(&self) -> Accumulator {
        let accumulator = Accumulator::new(self.aggregate);
        match &self.by {
            Some(by) => accumulator.by(by.max_keys),
            None => accumulator,
        }
    }

    /// Those that its `where`, `value` and `by` name.
    pub fn fields(&self) -> impl Iterator<Item = &FieldId> {
        let expressions = [self.filter.as_ref(), self.value.as_ref(), self.by.as_ref().map(|by| &by.sql)];
        expressions.into_iter().flatten().flat_map(|sql| &sql.reads)
    }

    /// Whether it must also have the events that sampling drops, since it is exact or no weight can correct it.
    pub fn needs_every_event(&self) -> bool {
        self.exact || !self.aggregate.is_weighted() || self.by.is_some()
    }

    /// `None` stands for the types that no feature of the view names.
    pub fn reads(&self, event_type: Option<&str>) -> bool {
        self.events.as_ref().is_none_or(|events| events.iter().any(|own| Some(own.as_str()) == event_type))
    }
}

impl View {
    pub fn new(
        name: String,
        key: Vec<FieldId>,
        features: Vec<Feature>,
        columns: Vec<Column>,
        formulas: Vec<Formula>,
        horizon: Millis,
    ) -> Self {
        let mut depends: Vec<_> = (0..columns.len()).map(Self::bit).collect();
        for formula in &formulas {
            depends.push(formula.sql.reads.iter().fold(0, |mask, &cell| mask | depends[cell]));
        }
        let sessions = (0..columns.len()).filter(|column| columns[*column].window.gap().is_some()).collect();
        let mut view =
            Self { name, key, features, columns, sessions, formulas, kinds: Vec::new(), depends, shape: 0, horizon };
        view.shape = xxh3_64(view.cell_names().collect::<Vec<_>>().join(" ").as_bytes());
        view.kinds = Kind::all_of(&view);
        view
    }

    #[inline]
    pub fn bit(column: usize) -> ColumnMask {
        1 << (column % ColumnMask::BITS as usize)
    }

    pub fn width(&self) -> usize {
        self.columns.len() + self.formulas.len()
    }

    pub fn cell_names(&self) -> impl Iterator<Item = &str> {
        let formulas = self.formulas.iter().map(|formula| formula.name.as_str());
        self.columns.iter().map(|column| column.name.as_str()).chain(formulas)
    }

    /// In the order of [`Self::cell_names`].
    pub fn cell_types(&self) -> impl Iterator<Item = CellType> {
        let formulas = self.formulas.iter().map(|_| CellType::Plain(Plain::Number));
        self.columns.iter().map(|column| self.features[column.feature].cell_type()).chain(formulas)
    }

    /// The fields that a feature reads as numbers.
    pub fn numbers_read(&self) -> BTreeSet<FieldId> {
        let mut fields = BTreeSet::new();
        for feature in &self.features {
            feature.filter.iter().for_each(|sql| sql.expr.numbers_read(false, &mut fields));
            let as_number = feature.aggregate.reads() == Reads::Number;
            feature.value.iter().for_each(|sql| sql.expr.numbers_read(as_number, &mut fields));
        }
        fields
    }

    /// The index of the kind that reads this type of event. The one for other types, if any, is last.
    pub fn kind_of(&self, event_type: &[u8]) -> Option<usize> {
        self.kinds.iter().position(|kind| kind.event_type.as_ref().is_none_or(|own| own.as_bytes() == event_type))
    }
}
