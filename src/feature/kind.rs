//! What a view does with one type of event, worked out once so that no event consults the list of features.

use std::collections::BTreeSet;

use super::{ColumnMask, Reads, View, Window};
use crate::config::{EVENT_ID, EVENT_TYPE, FieldId, TIME};
use crate::expr::Compiled;
use crate::time::Millis;

#[derive(Debug)]
pub struct Kind {
    /// `None` for all the types that no feature names.
    pub event_type: Option<String>,
    /// What the journal carries besides key, type and time.
    pub fields: Vec<FieldId>,
    /// Whether a feature reads the events that sampling drops.
    pub exact: bool,
    /// Whether a feature breaks ties by the id's bytes.
    pub ordered: bool,
    /// Features that count every such event, and read nothing of it.
    pub plain: Vec<usize>,
    pub inputs: Vec<Input>,
    /// The columns that such an event can change, and their windows.
    pub columns: ColumnMask,
    pub windows: Vec<Window>,
    /// How long after its time an event can count, or be the original of a copy that would.
    pub lifetime: Millis,
}

/// A `where`, a `value` and a `by`, evaluated once for all the features that share them.
#[derive(Debug)]
pub struct Input {
    pub filter: Option<Compiled>,
    pub value: Option<Compiled>,
    pub by: Option<Compiled>,
    pub reads: Reads,
    pub features: Vec<usize>,
}

impl Kind {
    pub(super) fn all_of(view: &View) -> Vec<Self> {
        let named: BTreeSet<_> = view.features.iter().flat_map(|feature| feature.events.iter().flatten()).collect();
        let others = view.features.iter().any(|feature| feature.reads(None)).then_some(None);
        named.into_iter().map(|name| Some(name.as_str())).chain(others).map(|name| Self::new(view, name)).collect()
    }

    fn new(view: &View, event_type: Option<&str>) -> Self {
        let (mut plain, mut inputs, mut fields) = (Vec::new(), Vec::<Input>::new(), BTreeSet::new());
        let features = || view.features.iter().enumerate().filter(|(_, feature)| feature.reads(event_type));
        for (index, feature) in features() {
            let (filter, value) = (feature.filter.clone(), feature.value.clone());
            let (by, reads) = (feature.by.as_ref().map(|by| by.sql.clone()), feature.aggregate.reads());
            let expressions = [&filter, &value, &by];
            fields.extend(feature.fields().copied());
            let is_same =
                |input: &&mut Input| [&input.filter, &input.value, &input.by] == expressions && input.reads == reads;
            match inputs.iter_mut().find(is_same) {
                Some(input) => input.features.push(index),
                None if expressions == [&None; 3] => plain.push(index),
                None => inputs.push(Input { filter, value, by, reads, features: vec![index] }),
            }
        }
        // With the id beside them, the same fields can later fill a feature that orders events.
        if !fields.is_empty() || inputs.iter().any(|input| input.reads == Reads::Text) {
            fields.insert(EVENT_ID);
        }
        let (mut columns, mut windows) = (0, Vec::new());
        let keeps_sessions_open = features().any(|(_, feature)| feature.in_session);
        for (index, column) in view.columns.iter().enumerate() {
            if view.features[column.feature].reads(event_type) || (keeps_sessions_open && column.window.gap().is_some())
            {
                columns |= View::bit(index);
                windows.extend(Some(column.window.clone()).filter(|window| !windows.contains(window)));
            }
        }
        Self {
            event_type: event_type.map(str::to_owned),
            fields: fields.into_iter().filter(|field| ![EVENT_TYPE, TIME].contains(field)).collect(),
            exact: features().any(|(_, feature)| feature.exact),
            ordered: features().any(|(_, feature)| feature.aggregate.is_ordered()),
            lifetime: windows.iter().map(|window| window.reach()).max().unwrap_or(0) + view.horizon,
            plain,
            inputs,
            columns,
            windows,
        }
    }

    /// The earliest event time that counts at `at`.
    pub fn start(&self, at: Millis) -> Millis {
        self.windows.iter().map(|window| window.start(at)).min().unwrap_or(at)
    }
}
