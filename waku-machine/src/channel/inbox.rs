//! The items that the application has yet to read or to acknowledge.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::context::Context;
use super::item::Item;
use super::saved::{Key, Record};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// The items that have not been polled, each with the number in its key in storage.
    items: VecDeque<(u64, Item)>,
    polled: Vec<PolledItem>,
    next_number: u64,
    /// The size of the content of all items, polled or not.
    bytes: usize,
}

/// An item that the application has polled and not yet acknowledged. It still takes up room.
#[derive(Debug)]
struct PolledItem {
    number: u64,
    size: usize,
}

impl Inbox {
    pub(super) fn push(&mut self, cx: &mut Context, item: Item) {
        if cx.records.is_on()
            && let Some(record) = Record::of_item(&item)
        {
            cx.records.put(Key::Unread(self.next_number), || record);
        }
        self.insert(self.next_number, item);
    }

    /// Appends an item without saving it, as for one that comes from storage.
    pub(super) fn insert(&mut self, number: u64, item: Item) {
        self.next_number = number + 1;
        self.bytes += size(&item);
        self.items.push_back((number, item));
    }

    /// The next item. Without storage nothing can come again, so it is acknowledged at once.
    pub(super) fn pop(&mut self, cx: &mut Context) -> Option<Item> {
        let (number, item) = self.items.pop_front()?;
        self.polled.push(PolledItem { number, size: size(&item) });
        if !cx.records.is_on() {
            self.acknowledge(cx);
        }
        Some(item)
    }

    pub(super) fn acknowledge(&mut self, cx: &mut Context) {
        for PolledItem { number, size } in self.polled.drain(..) {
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
        Item::Lost(_) | Item::Gap(_) | Item::Acknowledged(_) | Item::Arriving(_) => 0,
    }
}
