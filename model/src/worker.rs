//! A thread that borrows a part of the model, and works through batches for it in order.

use std::{
    sync::mpsc::{Receiver, SyncSender, channel, sync_channel},
    thread::{self, JoinHandle},
};

/// The batches that may wait for the thread. Then the sender waits, so that memory stays flat.
const MOST_WAITING: usize = 4;

pub struct Worker<State, Batch> {
    batches: SyncSender<Batch>,
    emptied: Receiver<Batch>,
    thread: JoinHandle<State>,
}

impl<State: Send + 'static, Batch: Default + Send + 'static> Worker<State, Batch> {
    /// `work` must leave its batch empty.
    pub fn start(mut state: State, work: fn(&mut State, &mut Batch)) -> Self {
        let (batches, waiting) = sync_channel(MOST_WAITING);
        let (give_back, emptied) = channel();
        let thread = thread::spawn(move || {
            for mut batch in waiting {
                work(&mut state, &mut batch);
                give_back.send(batch).ok();
            }
            state
        });
        Self { batches, emptied, thread }
    }

    /// Takes the batch, and leaves an empty one in its place.
    pub fn send(&self, batch: &mut Batch) {
        let full = std::mem::replace(batch, self.emptied.try_recv().unwrap_or_default());
        self.batches.send(full).expect("no panic is survived");
    }

    /// Waits for all batches to be done.
    pub fn finish(self) -> State {
        drop(self.batches);
        self.thread.join().expect("no panic is survived")
    }
}
