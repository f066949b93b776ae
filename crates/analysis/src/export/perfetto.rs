//! Perfetto's own format: a stream of protobuf packets, several times smaller than Chrome's JSON.
//!
//! All packets are one sequence, so that each name is written once. The field numbers are those of
//! `perfetto/trace/trace_packet.proto` and the files that it imports.

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashSet;

use super::chrome::{NOTICE_ROOM, notice};
use crate::query::calls::{Cut, Slice, Timeline, ValueList};

/// Writes the slices that fit in `limit` bytes, longest first, and gives what the reader should be told.
pub fn write(timeline: &Timeline, limit: Option<u64>, out: &mut dyn Write) -> io::Result<Option<String>> {
    let head = Trace { packets: head(timeline) };
    let last_track = thread_track(timeline.tracks.len());
    let size = |begin: &Slice, end: &Slice, _| {
        [begin, end].map(|slice| framed(packet(timeline, slice, last_track)).encoded_len()).iter().sum()
    };
    let room = limit.map(|limit| limit.saturating_sub((head.encoded_len() + NOTICE_ROOM) as u64));
    let cut = room.map_or(Ok(Cut::default()), |room| timeline.cut(room, size))?;

    out.write_all(&head.encode_to_vec())?;
    let mut bytes = Vec::new();
    let mut put = |packet: Packet| {
        bytes.clear();
        framed(packet).encode(&mut bytes)?;
        out.write_all(&bytes)
    };
    let notice = notice(timeline, cut);
    for note in timeline.caveat().iter().chain(&notice) {
        let event = Event { kind: INSTANT, track: NOTES_TRACK, name: Some(note.clone()), ..Event::default() };
        put(Packet { time: Some(0), event: Some(event), ..Packet::new(NEEDS_NAMES) })?;
    }
    for (position, track) in timeline.tracks.iter().enumerate() {
        for slice in timeline.slices_after(cut, track.thread) {
            put(packet(timeline, &slice?, thread_track(position)))?;
        }
    }
    Ok(notice)
}

const NOTES_TRACK: u64 = 1;

fn thread_track(position: usize) -> u64 {
    2 + position as u64
}

/// The packets that give the names, the processes and the threads.
fn head(timeline: &Timeline) -> Vec<Packet> {
    let names = timeline.names.iter().zip(1..).map(|(name, id)| Name { id, name: name.clone() }).collect();
    let mut packets = vec![Packet { interned: Some(Interned { names }), ..Packet::new(STARTS_AFRESH) }];
    let mut describe = |track| packets.push(Packet { track: Some(track), ..Packet::new(0) });
    describe(Track { id: NOTES_TRACK, name: Some("emberprof".to_owned()), ..Track::default() });
    let mut described = FxHashSet::default();
    // Backwards, since a process is known by the last program that it ran.
    for (position, track) in timeline.tracks.iter().enumerate().rev() {
        let thread = &timeline.profile.threads[track.thread];
        if described.insert(track.pid) {
            let process = Process { pid: track.pid, name: timeline.process_name(track.thread) };
            describe(Track { id: 1 << 32 | u64::from(track.pid), process: Some(process), ..Track::default() });
        }
        let thread = Thread { pid: track.pid, tid: track.tid, name: thread.name.clone() };
        describe(Track { id: thread_track(position), thread: Some(thread), ..Track::default() });
    }
    packets
}

fn packet(timeline: &Timeline, slice: &Slice, track: u64) -> Packet {
    let (kind, name_id, name, label) = match slice.began {
        None if slice.continued => (SLICE_BEGIN, None, Some(timeline.continued_name(slice.name)), "arguments"),
        None => (SLICE_BEGIN, Some(slice.name as u64 + 1), None, "arguments"),
        Some(_) => (SLICE_END, None, None, "result"),
    };
    let annotation = || Annotation { name: label.to_owned(), text: ValueList(&slice.values).to_string() };
    let event = Event { annotation: (!slice.values.is_empty()).then(annotation), kind, name_id, track, name };
    Packet { time: Some(slice.time), event: Some(event), ..Packet::new(NEEDS_NAMES) }
}

fn framed(packet: Packet) -> Framed {
    Framed { packet }
}

/// Values of [`Packet::flags`].
const STARTS_AFRESH: u32 = 1;
const NEEDS_NAMES: u32 = 2;

/// Values of [`Event::kind`].
const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

/// A [`Trace`] of one packet. Messages that follow one another read as one.
#[derive(Message)]
struct Framed {
    #[prost(message, required, tag = "1")]
    packet: Packet,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    time: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "12")]
    interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    flags: u32,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

impl Packet {
    fn new(flags: u32) -> Self {
        // Sequence 1 is that of Perfetto's own service.
        Self { sequence: 2, flags, ..Self::default() }
    }
}

#[derive(Message)]
struct Event {
    #[prost(message, optional, tag = "4")]
    annotation: Option<Annotation>,
    #[prost(uint32, tag = "9")]
    kind: u32,
    #[prost(uint64, optional, tag = "10")]
    name_id: Option<u64>,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
}

#[derive(Message)]
struct Annotation {
    #[prost(string, tag = "6")]
    text: String,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(Message)]
struct Interned {
    #[prost(message, repeated, tag = "2")]
    names: Vec<Name>,
}

#[derive(Message)]
struct Name {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
    #[prost(message, optional, tag = "3")]
    process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    thread: Option<Thread>,
}

#[derive(Message)]
struct Process {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(string, tag = "6")]
    name: String,
}

#[derive(Message)]
struct Thread {
    #[prost(uint32, tag = "1")]
    pid: u32,
    #[prost(uint32, tag = "2")]
    tid: u32,
    #[prost(string, tag = "5")]
    name: String,
}
