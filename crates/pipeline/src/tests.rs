use std::sync::Arc;
use std::time::Duration;

use emberprof_model::{Arch, Profile, Run, store};
use emberprof_unwind::arch::registers::Registers;

use super::*;

const STACK: u64 = 0x7000_0000;

/// A machine of which nothing is left.
struct Gone;

impl Host for Gone {
    fn open(&self, _: Task, _: &Mapping) -> Option<Arc<emberprof_symbols::binary::Binary>> {
        None
    }
}

fn session(sink: Option<Box<dyn Sink>>) -> Session {
    Session::new(Run::default(), Arc::new(Gone), Default::default(), sink)
}

fn parse(line: &str) -> Event {
    let words: Vec<_> = line.split(' ').collect();
    let number = |index: usize| words[index].parse::<u64>().unwrap();
    let address = |word: &&str| u64::from_str_radix(word, 16).unwrap();
    let task = |index| Task { pid: number(index) as u32, tid: number(index + 1) as u32 };
    let kind = match words[3] {
        "exec" => EventKind::Exec { name: words[4].into() },
        "rename" => EventKind::Rename { name: words[4].into() },
        "fork" => EventKind::Fork { parent: task(4) },
        "exit" => EventKind::Exit { status: words.get(4).map(|status| status.parse().unwrap()) },
        "cpu" => EventKind::CpuTime(number(4)),
        "lost" => EventKind::Lost(number(4)),
        "map" => {
            let start = address(&words[4]);
            EventKind::Map(Mapping { start, end: start + 0x1000, name: words[5].into(), ..Mapping::default() })
        }
        "sample" => {
            let mut registers = Registers::new(Arch::X86_64, address(&words[5]), STACK);
            registers.set_fp(STACK);
            let frames = words[6..].iter().map(address).chain([0]).zip(1..).flat_map(|(pc, n)| [STACK + 16 * n, pc]);
            let bytes = frames.flat_map(u64::to_le_bytes).collect();
            EventKind::Sample(Box::new(SampleEvent::new(StackSource::Copy { registers, bytes }, number(4))))
        }
        other => panic!("there is no event `{other}`"),
    };
    Event { time: Timestamp(number(0)), task: task(1), kind }
}

fn stored_events() -> impl Iterator<Item = Event> {
    include_str!("events.txt").lines().skip(1).map(parse)
}

fn samples(profile: &Profile) -> Vec<String> {
    let describe = |sample: &emberprof_model::Sample| {
        let thread = &profile.threads[sample.thread];
        let names: Vec<_> =
            profile.places(sample.stack).map(|place| &*profile.functions[place.function].name).collect();
        format!("{} {}/{} {} {}", sample.time, thread.process, thread.name, names.join("<"), sample.weight)
    };
    profile.samples.iter().map(describe).collect()
}

#[test]
fn a_stored_list_of_events_replays_into_its_profile() {
    // A sample is walked in the mappings of its own time, however far the table has got by then.
    for lags in [false, true] {
        let mut session = session(None);
        stored_events().for_each(|event| if lags { session.table().apply(event) } else { session.push(event) });
        session.end_part(Timestamp(300));
        let profile = session.builder.finish();
        assert_eq!(
            samples(&profile),
            [
                "120 shell/shell [shell]<[shell] 10",
                "180 compiler/worker [first.so]<[compiler] 20",
                "200 compiler/worker [second.so]<[compiler] 30",
                "250 shell/shell [shell] 40",
                "270 linker/linker [unknown code] 50",
            ]
        );
        let processes = profile.processes.iter().map(|it| {
            (&*it.name, it.parent.map(|id| id.index()), it.life.start, it.life.end, it.life.cpu_time, it.exit_status)
        });
        assert_eq!(
            processes.collect::<Vec<_>>(),
            [
                ("shell", None, Some(100), None, None, None),
                ("compiler", Some(0), Some(130), Some(220), Some(60), Some(3)),
                ("shell", Some(0), Some(240), Some(260), None, None),
                ("linker", Some(2), Some(260), None, None, None),
            ]
        );
        let worker = profile.threads.iter().find(|thread| thread.tid == 3).unwrap();
        assert_eq!((worker.life.start, worker.life.end, worker.life.cpu_time), (Some(160), Some(210), Some(55)));
        assert_eq!((profile.threads.len(), profile.run.lost), (5, 7));
    }
}

#[test]
fn a_rotated_file_holds_only_what_it_uses() {
    let folder = tempfile::tempdir().unwrap();
    let base = folder.path().join("profile");
    let mut session = session(Some(Box::new(RotatingSink::create(&base, Duration::from_nanos(190)).unwrap())));
    session.begin();
    for event in stored_events().take_while(|event| event.time.0 <= 200) {
        if session.is_part_due(event.time) {
            session.next_part(event.time);
        }
        session.push(event);
    }
    session.end_part(Timestamp(205));
    assert_eq!(session.outcome().unwrap(), RotatingSink::path_of(&base, 2));
    let [first, second] =
        [1, 2].map(|part| store::read(std::fs::read(RotatingSink::path_of(&base, part)).unwrap()).unwrap());
    assert_eq!((samples(&first).len(), first.warnings.len(), second.warnings.len()), (2, 0, 0));
    assert_eq!(samples(&second), ["10 compiler/worker [second.so]<[compiler] 30"]);
    assert_eq!((second.functions.len(), second.frames.len(), second.threads.len()), (2, 2, 1));
}

#[test]
fn nothing_is_kept_of_processes_that_have_ended() {
    let mut session = session(Some(Box::new(FileSink::create("/dev/null".as_ref()).unwrap())));
    session.push(parse("0 1 1 exec shell"));
    for (pid, time) in (2..20_000).zip((0..).step_by(10_000_000)) {
        for event in ["fork 1 1", "exec true", "map 1000 /bin/true", "sample 1 1010", "exit", "cpu 1"] {
            session.push(parse(&format!("{time} {pid} {pid} {event}")));
        }
        if pid % 100 == 0 {
            session.flush(Timestamp(time));
        }
    }
    let profile = &session.builder.profile;
    let sizes = [session.entry_count(), profile.threads.len(), profile.processes.len(), profile.frames.len()];
    assert!(sizes.iter().all(|&size| size < 200), "{sizes:?}");
    let table = session.table();
    assert_eq!((table.tasks().count(), table.region_count()), (1, 0));
}
