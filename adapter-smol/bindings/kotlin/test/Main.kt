// Runs the tests. Kotlin's distribution has assertions, but no test runner.

package waku.test

import kotlinx.coroutines.CoroutineScope
import kotlinx.coroutines.runBlocking
import java.util.concurrent.FutureTask
import java.util.concurrent.TimeUnit
import kotlin.concurrent.thread
import kotlin.system.exitProcess

typealias Test = suspend CoroutineScope.(Node) -> Unit

/** Only a test that has hung gets this far. */
private const val HANG_SECONDS = 120L

fun main() {
    val failures = TESTS.count { (name, test) -> !passes(name, test) }
    println("${TESTS.size - failures} passed, $failures failed")
    exitProcess(if (failures == 0) 0 else 1)
}

/** The test has a thread of its own, because `withTimeout` could not end a deadlock. */
private fun passes(name: String, test: Test): Boolean = Node().use { node ->
    val task = FutureTask { runBlocking { test(node) } }
    thread(isDaemon = true, block = task::run)
    val result = runCatching { task.get(HANG_SECONDS, TimeUnit.SECONDS) }
    println("${if (result.isSuccess) "ok" else "FAILED"}: $name")
    result.exceptionOrNull()?.printStackTrace()
    result.isSuccess
}
