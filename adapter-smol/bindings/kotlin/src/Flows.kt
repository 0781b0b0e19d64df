// What UniFFI cannot generate for Kotlin. Compile it together with the generated waku.kt.

package waku

import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.FlowCollector
import kotlinx.coroutines.flow.flow

/** Waits for the next item, or gives null at the end. If it is cancelled, it has taken no item. */
public suspend fun Subscription.next(): Item? = awaitNext({ ready() }, ::nextReady)

/** Waits for the next item, or gives null at the end. If it is cancelled, it has taken no item. */
public suspend fun History.next(): Item? = awaitNext({ ready() }, ::nextReady)

/** Waits for the next item, or gives null at the end. If it is cancelled, it has taken no item. */
public suspend fun Channel.next(): ChannelItem? = awaitNext({ ready() }, ::nextReady)

/** Waits for the next notification, or gives null at the end. */
public suspend fun Notifications.next(): ClientNotification? = awaitNext({ ready() }, ::nextReady)

/** The items that have not been taken yet. A later collector goes on where an earlier one has stopped. */
public fun Subscription.items(): Flow<Item> = ItemFlow(::next)

/** The items that have not been taken yet. A later collector goes on where an earlier one has stopped. */
public fun History.items(): Flow<Item> = ItemFlow(::next)

/** The items that have not been taken yet. A later collector goes on where an earlier one has stopped. */
public fun Channel.items(): Flow<ChannelItem> = ItemFlow(::next)

/** The notifications that have not been taken yet. */
public fun Notifications.items(): Flow<ClientNotification> = ItemFlow(::next)

/** Every step of the send, from the first and for each collector. The last is [SendProgress.Done]. */
public fun Delivery.progress(): Flow<SendProgress> = flow {
    var index = 0u
    while (true) {
        emit(step(index) ?: break)
        index += 1u
    }
}

/** Nothing suspends between taking an item and returning it, so no cancellation can come between. */
private suspend fun <T : Any> awaitNext(ready: suspend () -> Boolean, take: () -> T?): T? {
    do {
        currentCoroutineContext().ensureActive()
        val item = take()
        if (item != null) return item
    } while (ready())
    return null
}

/** The `flow` builder would check for cancellation in `emit`, and so drop an item that has been taken. */
private class ItemFlow<T : Any>(private val next: suspend () -> T?) : Flow<T> {
    override suspend fun collect(collector: FlowCollector<T>) {
        while (true) {
            collector.emit(next() ?: return)
        }
    }
}
