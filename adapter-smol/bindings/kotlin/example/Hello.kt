// Sends a message, and prints it when it comes back. Give it the multiaddr of a node on cluster 66.

import kotlinx.coroutines.flow.filterIsInstance
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.runBlocking
import waku.Client
import waku.Item
import waku.Network
import waku.items
import java.time.Duration

private const val LOBBY = "/toychat/2/lobby/proto"

fun main(peers: Array<String>): Unit = runBlocking {
    require(peers.isNotEmpty()) { "name a node by its multiaddr" }
    Client(Network.Cluster(cluster = 66u, shards = 8u), peers.toList()).use { client ->
        client.subscribe(listOf(LOBBY)).use { lobby ->
            lobby.live(Duration.ofSeconds(30))
            client.send(LOBBY, "hello".toByteArray()).sent()
            val item = lobby.items().filterIsInstance<Item.Message>().first()
            println(item.message.payload.decodeToString())
        }
        client.shutdown(grace = Duration.ofSeconds(5))
    }
}
