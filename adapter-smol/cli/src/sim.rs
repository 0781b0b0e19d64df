//! `waku sim`.

mod one_seed;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;
use std::{fs, panic, thread};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use smol::channel::Sender;
use waku_sim::{Scenario, Summary, Violation, seed};

use self::one_seed::OneSeed;
use crate::output::{Escaped, Output};

/// How many failing seeds are shrunk. Shrinking takes some hundred runs, and one bug can break
/// thousands of seeds.
const MAX_SHRUNK: usize = 4;

/// Run made-up networks with faults in virtual time, and check the client's promises
#[derive(clap::Args)]
pub(crate) struct Sim {
    /// The seeds from A up to, but without, B
    #[arg(long, value_name = "A..B", default_value = "0..100", value_parser = seeds)]
    seeds: Range<u64>,
    /// One seed, whose scenario and result are told
    #[arg(long, value_name = "N", conflicts_with = "seeds", value_parser = clap::value_parser!(u64).range(..u64::MAX))]
    seed: Option<u64>,
    /// Draw the run of --seed; if it breaks a promise, the shrunk run
    #[arg(long, value_name = "FILE.svg", requires = "seed", conflicts_with = "seeds")]
    timeline: Option<PathBuf>,
    /// How many threads [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line {
    Violation {
        seed: u64,
        promise: String,
        at_s: f64,
        detail: String,
        /// The shrunk scenario, to which `at_s` and `detail` then refer.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        schedule: Vec<String>,
    },
    Summary {
        runs: u64,
        violations: u64,
        simulated_s: u64,
        wall_s: f64,
        messages: u64,
        trace_hash: String,
        faults: BTreeMap<String, u64>,
        paths: BTreeMap<&'static str, u64>,
        /// It is set with `--seed`, and a person then reads it in place of `faults` and `paths`.
        #[serde(flatten)]
        one_seed: Option<OneSeed>,
    },
}

/// The work that the threads share.
struct Batch {
    seeds: Range<u64>,
    /// How many seeds the threads have taken.
    taken: AtomicU64,
    violations: AtomicUsize,
    progress: ProgressBar,
}

impl Sim {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let seeds = self.seed.map_or(self.seeds, |seed| seed..seed + 1);
        let count = seeds.end - seeds.start;
        let cores = self.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {eta} left")?;
        let progress = ProgressBar::new(count).with_style(style);
        show_only_the_first_panic();
        if let Some(path) = &self.timeline {
            let run = Scenario::random(seed(seeds.start)).shrink().run_with_timeline();
            let svg = run.world().timeline().context("the run has no timeline")?.to_svg();
            fs::write(path, svg).with_context(|| format!("cannot write {path:?}"))?;
        }

        let started = Instant::now();
        let batch = Batch {
            seeds,
            taken: AtomicU64::new(0),
            violations: AtomicUsize::new(0),
            progress: progress.clone(),
        };
        let (sender, lines) = smol::channel::unbounded();
        let threads = count.min(cores as u64);
        let work = smol::unblock(move || batch.run(threads, &sender));
        while let Ok(line) = lines.recv().await {
            progress.suspend(|| smol::future::block_on(output.print(&line)))?;
        }
        let Summary { runs, violations, simulated, messages, trace_hash, faults, paths, .. } =
            work.await;
        progress.finish_and_clear();

        let simulated_s = simulated.as_secs();
        let trace_hash = format!("{trace_hash:016x}");
        let wall_s = started.elapsed().as_millis() as f64 / 1e3;
        let summary = Line::Summary {
            runs,
            violations,
            simulated_s,
            wall_s,
            messages,
            trace_hash,
            faults,
            paths,
            one_seed: self.seed.map(|number| OneSeed::run(seed(number))),
        };
        output.print(&summary).await?;
        ensure!(violations == 0, "{violations} of {runs} runs broke a promise");
        Ok(())
    }
}

impl Batch {
    fn run(&self, threads: u64, lines: &Sender<Line>) -> Summary {
        thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(|| self.work(lines))).collect();
            let mut total = Summary::default();
            for worker in workers {
                total.merge(worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
            }
            total
        })
    }

    /// Runs seeds on this thread until none is left, or until nobody reads `lines`.
    fn work(&self, lines: &Sender<Line>) -> Summary {
        let mut summary = Summary::default();
        let next = || self.seeds.start.checked_add(self.taken.fetch_add(1, Ordering::Relaxed));
        while let Some(number) =
            next().filter(|number| self.seeds.contains(number) && !lines.is_closed())
        {
            let scenario = Scenario::random(seed(number));
            let run = scenario.run();
            summary.add(&run);
            if let Some(violation) = run.violation() {
                let earlier_violations = self.violations.fetch_add(1, Ordering::Relaxed);
                let shrunk = (earlier_violations < MAX_SHRUNK).then(|| scenario.shrink());
                let _nobody_listens = lines.try_send(Line::violation(violation, shrunk));
            }
            self.progress.inc(1);
        }
        summary
    }
}

impl Line {
    fn violation(found: &Violation, shrunk: Option<Scenario>) -> Self {
        let run = shrunk.as_ref().map(Scenario::run);
        let violation = run.as_ref().and_then(|run| run.violation()).unwrap_or(found);
        let schedule = shrunk.map(|scenario| scenario.to_string()).unwrap_or_default();
        Self::Violation {
            seed: violation.seed.number(),
            promise: violation.promise.to_string(),
            at_s: violation.at.as_secs_f64(),
            detail: violation.detail.clone(),
            schedule: schedule.lines().map(Into::into).collect(),
        }
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Violation { seed, promise, at_s, detail, schedule } => {
                write!(f, "seed {seed} breaks the promise that {promise}")?;
                for line in schedule {
                    write!(f, "\n  {line}")?;
                }
                write!(f, "\n  {at_s:8.3} s  {}", Escaped(detail))
            }
            Self::Summary { one_seed: Some(one_seed), simulated_s, trace_hash, .. } => {
                write!(f, "{one_seed}\n{simulated_s} s simulated; trace hash {trace_hash}")
            }
            Self::Summary {
                runs,
                violations,
                simulated_s,
                wall_s,
                messages,
                trace_hash,
                faults,
                paths,
                one_seed: None,
            } => {
                table(f, "Faults injected", faults)?;
                table(f, "Paths taken", paths)?;
                writeln!(f, "{runs} runs, {violations} violations, {messages} messages")?;
                write!(f, "{simulated_s} s simulated in {wall_s} s; trace hash {trace_hash}")
            }
        }
    }
}

fn table(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    counts: &BTreeMap<impl Display, u64>,
) -> fmt::Result {
    write!(f, "{title}")?;
    for (index, (name, count)) in counts.iter().enumerate() {
        write!(f, "{}  {name:<22}{count:>9}", if index % 3 == 0 { "\n" } else { "" })?;
    }
    write!(f, "\n\n")
}

/// Silences all panics but the first. The simulator reports a panic as a violation, and shrinking
/// its scenario repeats it many times.
fn show_only_the_first_panic() {
    let show = panic::take_hook();
    let once = Once::new();
    panic::set_hook(Box::new(move |info| once.call_once(|| show(info))));
}

fn seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .ok_or("write two numbers, the smaller first, such as 0..1000")
}
