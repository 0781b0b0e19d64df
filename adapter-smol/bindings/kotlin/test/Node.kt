package waku.test

import java.nio.file.Files
import java.nio.file.Path

/** A service node on loopback, run by the `waku` program that the variable WAKU names. */
class Node : AutoCloseable {
    /** A directory that lasts as long as the node, for its key and for a test's files. */
    val directory: Path = Files.createTempDirectory("waku-test")

    private var process: Process = start("/ip4/127.0.0.1/tcp/0")
    val address: String = readAddress()

    fun kill() {
        process.destroyForcibly().waitFor()
    }

    /** Starts it again, under the same address and with an empty Store. */
    fun restart() {
        process = start(address.substringBefore("/p2p/"))
        check(readAddress() == address)
    }

    override fun close() {
        kill()
        directory.toFile().deleteRecursively()
    }

    private fun start(listen: String): Process {
        val program = checkNotNull(System.getenv("WAKU")) { "set WAKU to the path of the `waku` program" }
        return ProcessBuilder(program, "serve", "--cluster=66", "--listen=$listen", "--key-file=$directory/key")
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start()
    }

    private fun readAddress(): String {
        val line = checkNotNull(process.inputReader().readLine()) { "`waku serve` has ended without listening" }
        return line.substringAfter("\"address\":\"").substringBefore('"')
    }
}
