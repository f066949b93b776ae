//! Gives stopped threads their areas, and their code its patches.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use super::space::Space;
use super::{Began, Client, HookError, Mode, SpaceId, Supervisor, complain};
use crate::abi::area::{MAY_PROBE, MAY_SLEEP};
use emberprof_linux::procfs;
use emberprof_pipeline::Task;

const BINDING: &str = "lead its hooks to their memory";

impl Supervisor {
    /// Hooks a space that is new to us, whose threads are all stopped.
    pub(super) fn patch_space(&mut self, id: SpaceId, client: &mut impl Client) -> Result<(), HookError> {
        let Some(space) = self.spaces.get(&id).filter(|space| !space.incomplete && !space.is_hooked()) else {
            return Ok(());
        };
        let mut threads: Vec<_> = space.threads.iter().copied().collect();
        threads.sort_unstable();
        let &first = threads.first().ok_or(HookError::Gone)?;
        if threads.iter().any(|tid| self.threads[tid].held.is_none()) {
            return Err(HookError::Unstoppable);
        }
        threads.iter().try_for_each(|&tid| Space::check_thread(tid))?;
        threads.iter().try_for_each(|&tid| self.give_area(tid, None, client))?;
        let has_run = self.mode == Mode::Holding;
        let stopped = if has_run { &threads[..] } else { &[] };
        let has_loader = self.with_held(first, |space, held| space.hook_loader(held, stopped, client))?;
        // A loader that has yet to run will call us when the libraries are there.
        if has_loader && !has_run { Ok(()) } else { self.update(first, stopped, client) }
    }

    pub(super) fn patch_new_program(&mut self, tid: u32, space: SpaceId, client: &mut impl Client) {
        self.patch_space(space, client).unwrap_or_else(|error| complain(client, tid, error));
    }

    pub(super) fn load(&mut self, tid: u32, client: &mut impl Client) {
        self.update(tid, &[], client).unwrap_or_else(|error| complain(client, tid, error));
    }

    /// Patches the modules that are new in the space of a stopped thread.
    fn update(&mut self, tid: u32, stopped: &[u32], client: &mut impl Client) -> Result<(), HookError> {
        let mut own_patches = std::mem::take(&mut self.own_patches);
        let updated = self.with_held(tid, |space, held| space.update(held, stopped, &mut own_patches, client));
        self.own_patches = own_patches;
        let id = self.threads.get(&tid).ok_or(HookError::Gone)?.space;
        if let Some(space) = self.spaces.get(&id).filter(|space| space.misses_calls) {
            space.threads.iter().for_each(|&tid| self.permit_calls(tid));
            self.stay_attached(id);
        }
        updated
    }

    /// Gives a new thread its area.
    pub(super) fn join(&mut self, tid: u32, creator: Option<u32>, continues_stack: bool, client: &mut impl Client) {
        let thread = &self.threads[&tid];
        if !self.spaces.get(&thread.space).is_some_and(Space::is_hooked) {
            return;
        }
        if thread.pid == tid {
            let _ = self.with_held(tid, |space, held| {
                space.memory.verify(held);
                Ok(())
            });
        }
        match self.give_area(tid, creator.filter(|_| continues_stack), client) {
            Ok(()) | Err(HookError::Gone) => {}
            Err(error) => {
                let name = procfs::name(tid, tid).unwrap_or_default();
                client.warn(format!("some threads of {name} were not recorded: {error}"));
                // It still has its creator's area, where their records would mix.
                if let Some(creator) = creator.filter(|_| matches!(error, HookError::System(BINDING, _))) {
                    self.abandon(creator, error, client);
                }
            }
        }
    }

    /// If there is no area to be had the thread gets the sink, where it does no harm.
    fn give_area(&mut self, tid: u32, forked_from: Option<u32>, client: &mut impl Client) -> Result<(), HookError> {
        let id = self.threads.get(&tid).ok_or(HookError::Gone)?.space;
        let taken = self.spaces.get_mut(&id).and_then(|space| space.memory.take()).map_or_else(
            || {
                self.with_held(tid, |space, held| {
                    space.grow(held).and_then(|()| space.memory.take().ok_or(HookError::NoRoom))
                })
            },
            Ok,
        );
        let address = taken.as_ref().ok().map(|(area, _)| area.address());
        self.spaces
            .get_mut(&id)
            .map_or(Ok(()), |space| space.bind(tid, address))
            .map_err(HookError::system(BINDING))?;
        let (area, table) = taken?;
        let area = Rc::new(area);
        let thread = self.threads.get_mut(&tid).ok_or(HookError::Gone)?;
        thread.area = Some(Rc::clone(&area));
        let may_probe = thread.filters.allow_probe();
        client.began(Began { task: Task { pid: thread.pid, tid }, space: id, area, table, forked_from });
        if !may_probe {
            client.cannot_follow_pointers(tid);
        }
        self.permit_calls(tid);
        self.lengthen_chain(tid, usize::MAX);
        Ok(())
    }

    /// Tells a thread's hooks which system calls they may make.
    pub(super) fn permit_calls(&self, tid: u32) {
        let Some(thread) = self.threads.get(&tid) else { return };
        // A filter could come unannounced.
        let is_informed = self.spaces.get(&thread.space).is_some_and(|space| !space.misses_calls);
        if let Some(area) = &thread.area {
            area.field(MAY_SLEEP).store((is_informed && thread.filters.allow_sleep()).into(), SeqCst);
            area.field(MAY_PROBE).store((is_informed && thread.filters.allow_probe()).into(), SeqCst);
        }
    }
}
