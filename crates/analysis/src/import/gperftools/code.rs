//! Names addresses through a copy of a process's `/proc/PID/maps`, and the binaries that it lists.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::import::bounded::{BoundedBuilder, Fault, Input};
use crate::import::perf::{Finder, Header};
use emberprof_model::{
    CodeObject, Frame, FrameId, FrameKind, ObjectId, ObjectKind, Profile, StackId, library_name, text,
};
use emberprof_symbols::binary::Binary;
use emberprof_symbols::{BackgroundSymbolizer, FileOffset, RuntimeAddr};

/// No process has more binaries, and each is opened.
const MAX_BINARIES: usize = 10_000;

#[derive(Clone, Copy)]
struct Mapping<'a> {
    start: u64,
    end: u64,
    offset: u64,
    path: &'a str,
}

impl<'a> Mapping<'a> {
    /// A line such as `5627b1dec000-5627b1ded000 r-xp 00001000 00:00 2181436  /bin/a`, if it maps a file's code.
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let hexadecimal = |word| u64::from_str_radix(word, 16).ok();
        let (start, end) = words.next()?.split_once('-')?;
        words.next().filter(|permissions| permissions.contains('x'))?;
        let (offset, path) = (hexadecimal(words.next()?)?, line[line.find(['/', '['])?..].trim_end());
        Some(Self { start: hexadecimal(start)?, end: hexadecimal(end)?, offset, path })
    }
}

pub struct Code<'a> {
    input: &'a Input<'a>,
    /// By address.
    mappings: Vec<Mapping<'a>>,
    /// By path. A binary is opened when an address first falls in it.
    objects: FxHashMap<&'a str, (ObjectId, Option<Arc<Binary>>)>,
    frames: FxHashMap<(u64, FrameKind), FrameId>,
    symbolizer: BackgroundSymbolizer,
}

impl<'a> Code<'a> {
    pub fn new(maps: &'a str, input: &'a Input, builder: &mut BoundedBuilder) -> Result<Self, Fault> {
        builder.charge(4 * maps.len())?;
        let mut mappings: Vec<_> = text::lines(maps).filter_map(Mapping::parse).collect();
        mappings.sort_by_key(|mapping| mapping.start);
        let symbolizer = BackgroundSymbolizer::new(input.options.perf.naming.clone());
        Ok(Self { input, mappings, objects: FxHashMap::default(), frames: FxHashMap::default(), symbolizer })
    }

    /// The stack of these addresses, which come outermost first.
    pub fn stack(
        &mut self,
        addresses: impl Iterator<Item = (u64, FrameKind)>,
        builder: &mut BoundedBuilder,
    ) -> Result<StackId, Fault> {
        let mut stack = StackId::EMPTY;
        for (address, kind) in addresses {
            let frame = match self.frames.get(&(address, kind)) {
                Some(&frame) => frame,
                None => {
                    let frame = self.frame(address, kind, builder)?;
                    *self.frames.entry((address, kind)).or_insert(frame)
                }
            };
            stack = builder.push(stack, frame)?;
        }
        Ok(stack)
    }

    fn frame(&mut self, address: u64, kind: FrameKind, builder: &mut BoundedBuilder) -> Result<FrameId, Fault> {
        let before = &self.mappings[..self.mappings.partition_point(|mapping| mapping.start <= address)];
        let Some(&Mapping { start, offset, path, .. }) = before.last().filter(|mapping| address < mapping.end) else {
            let object = builder.object("[unknown code]");
            return builder.add_frame(Frame { object, address, kind, places: Vec::new() });
        };
        builder.charge_entry(path.len())?;
        if !self.objects.contains_key(path) {
            let opened = self.open(path, builder)?;
            self.objects.insert(path, opened);
        }
        let (object, binary) = &self.objects[path];
        let address = match binary.as_ref().and_then(|binary| binary.load_bias(RuntimeAddr(start), FileOffset(offset)))
        {
            Some(bias) => bias.link(RuntimeAddr(address)).0,
            None => (address - start).wrapping_add(offset),
        };
        Ok(builder.inner.frame(*object, address, kind))
    }

    fn open(&mut self, path: &str, builder: &mut BoundedBuilder) -> Result<(ObjectId, Option<Arc<Binary>>), Fault> {
        if self.objects.len() == MAX_BINARIES {
            return Err(Fault::damaged(format!("its stacks pass through more than {MAX_BINARIES} binaries")));
        }
        let written = self.input.path.and_then(|path| path.metadata().ok()?.modified().ok());
        let folder = self.input.path.and_then(Path::parent);
        let finder = Finder { options: &self.input.options.perf, header: &Header::default(), folder, written };
        match finder.binary(path, None) {
            Ok(binary) => {
                let object = builder.inner.object(binary.code_object());
                self.symbolizer.add_binary(object, binary.clone());
                Ok((object, Some(binary)))
            }
            Err(why) => {
                if path.starts_with('/') {
                    let remedy =
                        "put the recorded file beside the profile, or name a copy of the machine's files with --symfs";
                    builder.warn(format!("{path} {why}, so its frames have no names; {remedy}"));
                }
                let object =
                    CodeObject { kind: ObjectKind::Binary, library: library_name(path), ..CodeObject::default() };
                Ok((builder.inner.object(object), None))
            }
        }
    }

    /// Names the frames, and keeps the code of the heaviest.
    pub fn finish(self, mut builder: BoundedBuilder) -> Profile {
        let profile = &builder.inner.profile;
        let leaves = profile.samples.iter().filter_map(|it| Some((profile.stacks.leaf(it.stack)?, it.weight)));
        let leaves: Vec<_> = leaves.collect();
        self.symbolizer.finish(&mut builder.inner, leaves);
        builder.finish()
    }
}
