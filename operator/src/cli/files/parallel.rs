//! Parallel processing of a stream of inputs, with ordered outputs and a bound on the input that is in memory.

use std::{iter, num::NonZero, sync::LazyLock, thread};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// Bytes of text in one batch. A parsed value can take over 100 times the memory of its text.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_LENGTH: usize = 4096;
/// Shorter batches are processed on the calling thread.
const MIN_PARALLEL_BATCH_LENGTH: usize = 8;
/// Each thread reserves address space for its stack and its allocator arena.
const MAX_THREAD_COUNT: usize = 8;
/// The main thread's stack size, which deeply nested YAML requires.
const STACK_BYTES: usize = 8 << 20;

/// `None` if the process cannot start threads.
static THREAD_POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let thread_count = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREAD_COUNT);
    ThreadPoolBuilder::new().num_threads(thread_count).stack_size(STACK_BYTES).build().ok()
});

/// Receives outputs in input order. An error ends the processing.
pub type Sink<'a, T, E> = dyn FnMut(T) -> Result<(), E> + 'a;

/// Calls `process` on each of `inputs` and passes its outputs to `sink`. Returns the error of the lowest input index.
pub fn process_in_order<I: Send, T: Send, E: Send>(
    inputs: impl Iterator<Item = I>,
    get_byte_count: impl Fn(&I) -> usize,
    process: impl Fn(I, &mut Sink<T, E>) -> Result<(), E> + Sync,
    sink: &mut Sink<T, E>,
) -> Result<(), E> {
    let process_buffered = |input| {
        let mut outputs = Vec::new();
        let result = process(input, &mut |output| {
            outputs.push(output);
            Ok(())
        });
        (outputs, result)
    };
    let mut inputs = inputs.peekable();
    while let Some(first) = inputs.next() {
        let mut byte_count = get_byte_count(&first);
        let rest = iter::from_fn(|| {
            inputs.next_if(|input| {
                byte_count += get_byte_count(input);
                byte_count <= MAX_BATCH_BYTES
            })
        });
        let batch: Vec<_> = iter::once(first).chain(rest).take(MAX_BATCH_LENGTH).collect();
        if batch.len() >= MIN_PARALLEL_BATCH_LENGTH
            && let Some(pool) = &*THREAD_POOL
        {
            let results: Vec<_> = pool.install(|| batch.into_par_iter().map(process_buffered).collect());
            for (outputs, result) in results {
                outputs.into_iter().try_for_each(&mut *sink)?;
                result?;
            }
        } else {
            batch.into_iter().try_for_each(|input| process(input, sink))?;
        }
    }
    Ok(())
}
