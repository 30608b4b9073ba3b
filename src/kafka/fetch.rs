//! Takes records from librdkafka a batch at a time. This is the only `unsafe` code.
//!
//! The rdkafka crate polls one record at a time, with a lock, an event and an `Arc` for each, which costs more than all
//! the rest of ingest. The C library's batch call cannot serve the queue that rebalances arrive on, so the partitions
//! are forwarded to a queue of their own. No rebalance then happens inside a batch, either.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::thread::Thread;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR__BAD_MSG, RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR};

use crate::port::{Partition, Record};
use crate::time::Millis;

/// A consumer with a queue for its records. It wakes the thread that made it when either queue gets something.
pub(super) struct Fetcher<C: ConsumerContext> {
    records: *mut c::rd_kafka_queue_t,
    events: *mut c::rd_kafka_queue_t,
    batch: Vec<Fetched>,
    /// Declared after all that refers to it, and so dropped after it.
    pub consumer: BaseConsumer<C>,
    /// The library holds its address until the queues are gone.
    _thread: Box<Thread>,
}

unsafe extern "C" fn wake(_: *mut c::rd_kafka_t, thread: *mut c_void) {
    // SAFETY: this is the `Fetcher`'s boxed thread, and the callback is removed before that is dropped.
    unsafe { &*thread.cast::<Thread>() }.unpark();
}

/// Has this thread, and those that it starts, wait for a running one to pause. The library's threads wake for each
/// answer of a burst, and then find several. At a moderate rate that saves a tenth of the CPU.
pub fn wake_without_interrupting() {
    // SAFETY: the calls read only their arguments, and a zeroed priority is valid. A refusal changes nothing.
    #[cfg(target_os = "linux")]
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}

impl<C: ConsumerContext> Fetcher<C> {
    /// The consumer must have a group.
    pub fn new(consumer: BaseConsumer<C>) -> Self {
        let (client, thread) = (consumer.client().native_ptr(), Box::new(std::thread::current()));
        // SAFETY: the client is alive, and has a consumer queue because it has a group. `drop` releases both handles.
        let (records, events) = unsafe { (c::rd_kafka_queue_new(client), c::rd_kafka_queue_get_consumer(client)) };
        assert!(!events.is_null(), "a fetching consumer has a group");
        for queue in [records, events] {
            // SAFETY: the queue is valid, and the box keeps the thread's handle in place.
            unsafe { c::rd_kafka_queue_cb_event_enable(queue, Some(wake), ptr::from_ref(&*thread).cast_mut().cast()) };
        }
        Self { records, events, batch: Vec::new(), consumer, _thread: thread }
    }

    fn client(&self) -> *mut c::rd_kafka_t {
        self.consumer.client().native_ptr()
    }

    /// Call it before the partition is assigned.
    pub fn forward(&self, partition: &Partition) {
        let Ok(topic) = CString::new(&*partition.topic) else { return };
        // SAFETY: the client and our queue are valid. The forwarding outlives the handle, which is released at once.
        unsafe {
            let own = c::rd_kafka_queue_get_partition(self.client(), topic.as_ptr(), partition.number);
            if !own.is_null() {
                c::rd_kafka_queue_forward(own, self.records);
                c::rd_kafka_queue_destroy(own);
            }
        }
    }

    pub fn has_events(&self) -> bool {
        // SAFETY: the queue is valid.
        unsafe { c::rd_kafka_queue_length(self.events) > 0 }
    }

    /// Unlike the crate's own, this commit is answered through the context without blocking. Says whether it was sent.
    pub fn commit(&self, offsets: &TopicPartitionList) -> bool {
        // SAFETY: client, list and queue are valid, and the library copies the list.
        unsafe {
            c::rd_kafka_commit_queue(self.client(), offsets.ptr(), self.events, None, ptr::null_mut()) == NO_ERROR
        }
    }

    /// The partition's first offset and its end, as of the latest fetch. Negative when unknown.
    pub fn watermarks(&self, partition: &Partition) -> (i64, i64) {
        let (mut first, mut end) = (-1, -1);
        if let Ok(topic) = CString::new(&*partition.topic) {
            // SAFETY: the client is valid, and the pointers live through the call.
            unsafe {
                c::rd_kafka_get_watermark_offsets(self.client(), topic.as_ptr(), partition.number, &mut first, &mut end)
            };
        }
        (first, end)
    }

    /// Fills in the offset after what has been polled, for each partition of the list.
    pub fn positions(&self, partitions: &mut TopicPartitionList) {
        // SAFETY: the client and the list are valid.
        unsafe { c::rd_kafka_position(self.client(), partitions.ptr()) };
    }

    /// Lends up to `most` records that are already fetched.
    pub fn with_batch<T>(&mut self, most: usize, read: impl FnOnce(&[Fetched]) -> T) -> T {
        self.batch.reserve(most);
        // SAFETY: the empty vector has room for `most` pointers, which is what a `Fetched` is. The call writes as many
        // as it returns, each to a message that is now ours.
        unsafe {
            let count = c::rd_kafka_consume_batch_queue(self.records, 0, self.batch.as_mut_ptr().cast(), most);
            self.batch.set_len(usize::try_from(count).unwrap_or(0));
        }
        let result = read(&self.batch);
        self.batch.clear();
        result
    }
}

impl<C: ConsumerContext> Drop for Fetcher<C> {
    fn drop(&mut self) {
        self.batch.clear();
        for queue in [self.records, self.events] {
            // SAFETY: the handle is ours and is not used again. The callback runs under the queue's lock, so none is
            // running once it has been removed.
            unsafe {
                c::rd_kafka_queue_cb_event_enable(queue, None, ptr::null_mut());
                c::rd_kafka_queue_destroy(queue);
            }
        }
    }
}

/// A record, or an error about a partition.
#[repr(transparent)]
pub struct Fetched(NonNull<c::rd_kafka_message_t>);

impl Fetched {
    #[inline(always)]
    fn message(&self) -> &c::rd_kafka_message_t {
        // SAFETY: the message lives until `self` is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: the callers pass a pointer and a length that the library gave for this message.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// Whether both are records of one partition.
    #[inline(always)]
    pub(super) fn continues(&self, other: &Self) -> bool {
        let (this, other) = (self.message(), other.message());
        this.rkt == other.rkt && this.partition == other.partition && this.err == NO_ERROR && other.err == NO_ERROR
    }

    /// An error's value is its description.
    pub(super) fn is_error(&self) -> bool {
        self.message().err != NO_ERROR
    }

    /// Whether it reports a batch that failed its CRC check. Its offset is then that of the batch.
    pub(super) fn is_corrupt_batch(&self) -> bool {
        self.message().err == RD_KAFKA_RESP_ERR__BAD_MSG
    }

    pub(super) fn place(&self) -> (&[u8], i32) {
        let topic = self.message().rkt;
        // SAFETY: the message holds a reference to its topic, whose name is a C string.
        let name = (!topic.is_null()).then(|| unsafe { CStr::from_ptr(c::rd_kafka_topic_name(topic)) });
        (name.map_or(&[], CStr::to_bytes), self.message().partition)
    }
}

impl Record for Fetched {
    #[inline]
    fn offset(&self) -> i64 {
        self.message().offset
    }

    #[inline]
    fn timestamp(&self) -> Option<Millis> {
        // SAFETY: the message is valid, and the timestamp's type may be left unasked.
        Some(unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) }).filter(|time| *time >= 0)
    }

    #[inline]
    fn key(&self) -> Option<&[u8]> {
        self.bytes(self.message().key, self.message().key_len)
    }

    #[inline]
    fn value(&self) -> Option<&[u8]> {
        self.bytes(self.message().payload, self.message().len)
    }

    fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is valid. The list that it parses belongs to it.
        let has_any = unsafe { c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) } == NO_ERROR;
        (0..).map_while(move |index| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the list is valid, and on success `name` is a C string in it.
            let found = has_any
                && unsafe { c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length) }
                    == NO_ERROR;
            found.then(|| (unsafe { CStr::from_ptr(name) }.to_bytes(), self.bytes(value, length)))
        })
    }
}

impl Drop for Fetched {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the message is ours, and nothing borrows from it any more.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
