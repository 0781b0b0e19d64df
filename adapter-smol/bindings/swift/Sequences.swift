// What UniFFI cannot generate for Swift. Compile it in one module with the generated Waku.swift.

/// A handle whose items are awaited in one step and taken in another.
protocol ItemSource: Sendable {
    associatedtype Value

    func ready(cancellation: Cancellation?) async -> Bool
    func nextReady() -> Value?
}

/// Iterates over the items of a subscription, a query, a channel or a client's notifications.
///
/// If its task is cancelled, it ends without having taken an item, as an `AsyncStream` does. A later
/// loop goes on where an earlier one has stopped.
public struct ItemIterator<Element>: AsyncIteratorProtocol {
    private let ready: (Cancellation) async -> Bool
    private let take: () -> Element?

    init<Source: ItemSource>(_ source: Source) where Source.Value == Element {
        ready = { cancellation in await source.ready(cancellation: cancellation) }
        take = { source.nextReady() }
    }

    public mutating func next() async -> Element? {
        while !Task.isCancelled {
            if let item = take() {
                return item
            }
            guard await waitForItem() else {
                break
            }
        }
        return nil
    }

    /// UniFFI does not pass a task's cancellation on to the library, so this does.
    private func waitForItem() async -> Bool {
        let cancellation = Cancellation()
        return await withTaskCancellationHandler {
            await ready(cancellation)
        } onCancel: {
            cancellation.cancel()
        }
    }
}

extension Subscription: ItemSource, AsyncSequence {
    public typealias Element = Item

    public func makeAsyncIterator() -> ItemIterator<Item> {
        ItemIterator(self)
    }
}

extension History: ItemSource, AsyncSequence {
    public typealias Element = Item

    public func makeAsyncIterator() -> ItemIterator<Item> {
        ItemIterator(self)
    }
}

extension Channel: ItemSource, AsyncSequence {
    public typealias Element = ChannelItem

    public func makeAsyncIterator() -> ItemIterator<ChannelItem> {
        ItemIterator(self)
    }
}

extension Notifications: ItemSource, AsyncSequence {
    public typealias Element = ClientNotification

    public func makeAsyncIterator() -> ItemIterator<ClientNotification> {
        ItemIterator(self)
    }
}

/// Every step of a send, from the first and for each loop. The last is `SendProgress.done`.
public struct ProgressSequence: AsyncSequence, Sendable {
    public typealias Element = SendProgress

    let delivery: Delivery

    public struct AsyncIterator: AsyncIteratorProtocol {
        let delivery: Delivery
        var index: UInt32 = 0

        public mutating func next() async -> SendProgress? {
            guard !Task.isCancelled, let step = await delivery.step(index: index) else {
                return nil
            }
            index += 1
            return step
        }
    }

    public func makeAsyncIterator() -> AsyncIterator {
        AsyncIterator(delivery: delivery)
    }
}

extension Delivery {
    /// The steps of the send.
    public var progress: ProgressSequence {
        ProgressSequence(delivery: self)
    }
}
