package waku.test

import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.cancel
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.filterIsInstance
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.flow.map
import kotlinx.coroutines.flow.take
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import waku.Batch
import waku.ChannelItem
import waku.ChannelOptions
import waku.Cipher
import waku.Client
import waku.ClientNotification
import waku.CustomCipher
import waku.Database
import waku.Entry
import waku.FailureCause
import waku.HistoryOptions
import waku.Item
import waku.Network
import waku.Opened
import waku.Outcome
import waku.Sealed
import waku.SendProgress
import waku.Settings
import waku.Storage
import waku.SyncReport
import waku.WakuException
import waku.generatePrivateKey
import waku.generateSymmetricKey
import waku.items
import waku.next
import waku.progress
import waku.publicKeyOf
import java.time.Duration
import java.util.concurrent.ConcurrentHashMap
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertFalse
import kotlin.test.assertIs
import kotlin.test.assertNull

private const val CHAT = "/toychat/2/lobby/proto"
private const val REPLIES = "/toychat/2/replies/proto"
private val NETWORK = Network.Cluster(cluster = 66u, shards = 8u)

/** One node can confirm nothing, so there is no use in asking. */
private fun Node.client(storage: Storage? = null): Client =
    Client(NETWORK, listOf(address), storage, Settings(confirmation = false))

private fun Flow<Item>.texts(): Flow<String> = filterIsInstance<Item.Message>().map {
    it.message.payload.decodeToString()
}

private suspend fun stop(vararg clients: Client) {
    for (client in clients) client.use { it.shutdown(Duration.ZERO) }
}

/** A cipher that reverses its input, and calls [hook] each time. */
private class Reversing(private val hook: () -> Unit) : CustomCipher {
    override fun seal(plaintext: ByteArray): Sealed = Sealed(plaintext.reversedArray()).also { hook() }

    override fun open(sealed: Sealed): Opened = Opened(sealed.payload.reversedArray()).also { hook() }
}

/** A database in memory, which calls [hook] before each save. */
private class MemoryDatabase(private val hook: () -> Unit = {}) : Database {
    private val records = ConcurrentHashMap<List<Byte>, ByteArray>()

    override fun load(): List<Entry> = records.map { (key, value) -> Entry(key.toByteArray(), value) }

    override fun save(batch: Batch) {
        hook()
        for (entry in batch.writes) records[entry.key.toList()] = entry.value
        for (key in batch.deletes) records.remove(key.toList())
    }
}

val TESTS: Map<String, Test> =
    buildMap {
        put("an exchange goes on after the only node has died and come back") { node ->
            val (alice, bob) = node.client() to node.client()
            val news = alice.notifications()
            val replies = alice.subscribe(listOf(REPLIES))
            val requests = bob.subscribe(listOf(CHAT))
            val bot = launch { requests.items().texts().collect { bob.send(REPLIES, it.uppercase().toByteArray()) } }
            replies.live()
            requests.live()
            alice.send(CHAT, "before".toByteArray())
            assertEquals("BEFORE", replies.items().texts().first())

            node.kill()
            assertEquals(
                ClientNotification.Interrupted(replies.id()),
                news.items().first {
                    it is ClientNotification.Interrupted
                },
            )
            assertFalse(replies.isLive())
            val delivery = alice.send(CHAT, "during".toByteArray())
            node.restart()

            assertEquals("DURING", replies.items().texts().first())
            assertIs<Outcome.Accepted>(delivery.outcome())
            replies.live()
            stop(alice, bob)
            bot.join()
        }

        put("collectors that are cancelled at any moment lose nothing") { node ->
            val client = node.client()
            val lobby = client.subscribe(listOf(CHAT))
            lobby.live()
            val sent = (100..299).map { it.toString() }
            val received = mutableListOf<String>()

            for (text in sent) {
                val collector = launch(Dispatchers.Default) { lobby.items().texts().collect { received += it } }
                client.send(CHAT, text.toByteArray()).sent()
                collector.cancelAndJoin()
            }
            while (received.size < sent.size) received += lobby.items().texts().first()

            assertEquals(sent, received.sorted())
            stop(client)
        }

        put("a collector that is cancelled while an item is being taken still gets it") { node ->
            val client = node.client()
            var cancelCollector = {}
            val lobby = client.subscribe(listOf(CHAT), Cipher.custom(Reversing { cancelCollector() }, 0u))
            lobby.live()
            client.send(CHAT, "eno".toByteArray()).sent()
            client.send(CHAT, "owt".toByteArray()).sent()
            val received = mutableListOf<String>()

            launch {
                cancelCollector = { cancel() }
                lobby.items().texts().collect { received += it }
            }.join()

            assertEquals(listOf("one"), received)
            assertEquals("two", lobby.items().texts().first())
            stop(client)
        }

        put("a coroutine that is resumed on the spot can call back, and even block") { node ->
            val client = node.client()
            client.pause()
            val delivery = client.send(CHAT, "never mind".toByteArray())
            val waiter =
                async(Dispatchers.Unconfined) {
                    val outcome = delivery.outcome()
                    client.resume()
                    client.send(CHAT, "hello".toByteArray()).sent()
                    // This runs on the thread that has woken it, and needs the driver and a further wake-up.
                    runBlocking { client.send(CHAT, "again".toByteArray()).sent() }
                    outcome
                }

            delivery.cancel()

            assertEquals(FailureCause.CANCELLED, assertIs<Outcome.Failed>(waiter.await()).cause)
            stop(client)
        }

        put("a cipher and a database can call their own client") { node ->
            val callers = ConcurrentHashMap.newKeySet<String>()
            var callBack: (String) -> Unit = {}
            val alice = node.client(Storage.custom(MemoryDatabase { callBack("database") }))
            val bob = node.client()
            val cipher = Cipher.custom(Reversing { callBack("cipher") }, 0u)
            val hers = alice.join(CHAT, "room", cipher)
            val his = bob.join(
                CHAT,
                "room",
                Cipher.custom(
                    Reversing {
                    },
                    0u,
                ),
                options = ChannelOptions(participant = "bob"),
            )
            callBack = { caller ->
                hers.log()
                alice.peers()
                callers += caller
            }
            his.live()

            val delivery = hers.send("hello".toByteArray())

            assertEquals("hello", assertIs<ChannelItem.Message>(his.next()).message.content.decodeToString())
            val steps = delivery.progress().toList()
            assertEquals(SendProgress.Durable, steps.first())
            assertEquals(SendProgress.Done(Outcome.Confirmed(witness = "bob")), steps.last())
            assertEquals(setOf("cipher", "database"), callers.toSet())
            callBack = {}
            stop(alice, bob)
        }

        put("a short sync sends what an encrypted directory has kept") { node ->
            val storage = Storage.directory("${node.directory}/state", generateSymmetricKey())
            val author = generatePrivateKey()
            val cipher = Cipher.symmetric(generateSymmetricKey(), signWith = author)
            val offline = Client(NETWORK, storage = storage, settings = Settings(lowPower = true))
            offline.send(CHAT, "kept".toByteArray(), cipher).durable()
            stop(offline)
            assertFailsWith<WakuException.WrongKey> { node.client(Storage.directory("${node.directory}/state")) }

            val phone = node.client(storage)
            assertEquals(SyncReport(true, 0u, 0u), phone.shortSync(Duration.ofSeconds(100)))

            phone.resume()
            val past = phone.history(listOf(CHAT), cipher, HistoryOptions(since = phone.now().minusSeconds(600)))
            val message = assertIs<Item.Message>(past.items().toList().single()).message
            assertEquals("kept" to publicKeyOf(author), message.payload.decodeToString() to message.signer)
            stop(phone)
        }

        put("a database that throws ends the client with its reason") { node ->
            val client = node.client(Storage.custom(MemoryDatabase { error("the disk is full") }))

            val failure = assertFailsWith<WakuException.StorageFailed> { client.closed() }

            assertContains(failure.message.orEmpty(), "the disk is full")
        }

        put("handles outlive their client") { node ->
            val client = node.client()
            client.pause()
            val lobby = client.subscribe(listOf(CHAT))
            val room = client.join(REPLIES, "room")
            val delivery = client.send(CHAT, "hello".toByteArray())
            val reading = async(start = CoroutineStart.UNDISPATCHED) { lobby.items().texts().take(1).toList() }

            stop(client)

            assertEquals(emptyList(), reading.await())
            assertNull(room.next())
            assertEquals(FailureCause.CLOSED, assertIs<Outcome.Failed>(delivery.outcome()).cause)
            assertFailsWith<WakuException.Closed> { lobby.live() }
            assertFailsWith<WakuException.Closed> { room.send("hello".toByteArray()) }
            assertFailsWith<IllegalStateException> { client.peers() }
        }

        put("errors are typed, and name their cause") { node ->
            val client = node.client()
            client.pause()

            assertContains(
                assertFailsWith<WakuException.Invalid> {
                    client.send("lobby", ByteArray(1))
                }.message.orEmpty(),
                "lobby",
            )
            assertFailsWith<WakuException.TooLarge> { client.send(CHAT, ByteArray(200_000)) }
            assertFailsWith<WakuException.TimedOut> { client.subscribe(listOf(CHAT)).live(Duration.ofMillis(1)) }
            stop(client)
        }
    }
