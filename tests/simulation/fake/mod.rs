//! What stands behind the product's ports.

pub mod group;
pub mod store;
pub mod survey;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use freshet::decode::SchemaId;
use freshet::port::{Delivery, Lookup, Outgoing, Producer, Receipt, Request, Schemas, Sink, Ticket};

pub type Shared<T> = Rc<RefCell<T>>;

/// A client's two queues. The world carries what is sent, when and if it likes.
pub struct Line<Sent, Answer> {
    pub sent: Shared<VecDeque<Sent>>,
    pub answers: Shared<VecDeque<Answer>>,
}

pub type FakeProducer = Line<(Outgoing, Ticket), Delivery>;
pub type FakeSink = Line<Arc<Request>, Receipt>;

impl<Sent, Answer> Default for Line<Sent, Answer> {
    fn default() -> Self {
        Self { sent: Rc::default(), answers: Rc::default() }
    }
}

impl<Sent, Answer> Clone for Line<Sent, Answer> {
    fn clone(&self) -> Self {
        Self { sent: Rc::clone(&self.sent), answers: Rc::clone(&self.answers) }
    }
}

impl Producer for FakeProducer {
    fn send(&mut self, record: Outgoing, ticket: Ticket) {
        self.sent.borrow_mut().push_back((record, ticket));
    }

    fn delivered(&mut self) -> anyhow::Result<Option<Delivery>> {
        Ok(self.answers.borrow_mut().pop_front())
    }
}

impl Sink for FakeSink {
    fn submit(&mut self, request: Arc<Request>) {
        self.sent.borrow_mut().push_back(request);
    }

    fn receipt(&mut self) -> Option<Receipt> {
        self.answers.borrow_mut().pop_front()
    }
}

#[derive(Clone, Default)]
pub struct FakeRegistry {
    pub is_down: Rc<Cell<bool>>,
    /// In place of the usual one.
    pub schema: Option<Lookup>,
}

impl Schemas for FakeRegistry {
    fn decoder(&mut self, _source: usize, _id: &SchemaId) -> Lookup {
        if self.is_down.get() { Lookup::Pending } else { self.schema.clone().unwrap_or_else(crate::pipeline::schema) }
    }
}
