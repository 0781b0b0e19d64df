//! The items that the application has yet to read or to acknowledge.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::context::Context;
use super::item::Item;
use super::saved::{Key, Record};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// Each item has a number, which is a part of its key in storage.
    items: VecDeque<(u64, Item)>,
    /// The numbers and sizes of the items that have been polled, and not acknowledged.
    polled: Vec<(u64, usize)>,
    next_number: u64,
    bytes: usize,
}

impl Inbox {
    pub(super) fn push(&mut self, cx: &mut Context, item: Item) {
        cx.records.put(Key::Unread(self.next_number), || Record::of_item(&item));
        self.restore(self.next_number, item);
    }

    pub(super) fn restore(&mut self, number: u64, item: Item) {
        self.next_number = number + 1;
        self.bytes += size(&item);
        self.items.push_back((number, item));
    }

    pub(super) fn pop(&mut self, cx: &mut Context) -> Option<Item> {
        let (number, item) = self.items.pop_front()?;
        self.polled.push((number, size(&item)));
        if !cx.records.is_on() {
            self.acknowledge(cx);
        }
        Some(item)
    }

    pub(super) fn acknowledge(&mut self, cx: &mut Context) {
        for (number, size) in self.polled.drain(..) {
            self.bytes -= size;
            cx.records.delete(Key::Unread(number));
        }
    }

    pub(super) fn has_items(&self) -> bool {
        !self.items.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.items.len() + self.polled.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn size(item: &Item) -> usize {
    match item {
        Item::Message(received) => received.content.len(),
        Item::Lost(_) => 0,
    }
}
