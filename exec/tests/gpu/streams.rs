//! Calls keep their place on the caller's stream.

use std::ptr::null_mut;
use std::thread;

use cudarc::driver::sys::{self as cuda, CUresult::CUDA_SUCCESS};
use quadrille_exec::{Backend, Communicator, DeviceMemory, ErrorKind};

use crate::job::{self, OnStream, allreduce, download, upload};

/// A stream of the caller's own, in the context that PyTorch would use.
struct Stream(cuda::CUstream, i32);

impl Stream {
    fn new(comm: &Communicator) -> Self {
        let (device, mut context, mut stream) =
            (comm.device().unwrap() as i32, null_mut(), null_mut());
        // SAFETY: the pointers are to locals.
        unsafe {
            cuda::cuDevicePrimaryCtxRetain(&mut context, device)
                .result()
                .unwrap();
            cuda::cuCtxPushCurrent_v2(context).result().unwrap();
            cuda::cuStreamCreate(&mut stream, 1).result().unwrap();
        }
        Self(stream, device)
    }

    fn copy(&self, from: usize, into: usize, bytes: usize) {
        // SAFETY: the stand-in checks the addresses.
        unsafe { cuda::cuMemcpyDtoDAsync_v2(into as u64, from as u64, bytes, self.0) }
            .result()
            .unwrap();
    }

    fn wait(&self) {
        // SAFETY: the stream is alive.
        while unsafe { cuda::cuStreamQuery(self.0) } != CUDA_SUCCESS {
            thread::yield_now();
        }
    }

    fn lend(&self, memory: DeviceMemory) -> OnStream {
        OnStream(memory, self.0 as usize)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this undoes `new`.
        unsafe {
            cuda::cuStreamDestroy_v2(self.0);
            cuda::cuCtxPopCurrent_v2(null_mut());
            cuda::cuDevicePrimaryCtxRelease_v2(self.1);
        }
    }
}

/// The stand-in starts a stream's work only when asked, so a missing dependency shows.
fn produce_reduce_consume(mut comm: Communicator) {
    let (stream, call) = (Stream::new(&comm), allreduce("ring", 9));
    let (produced, consumed) = (
        upload(&comm, &[comm.rank().0 as i32 + 1; 9]),
        upload(&comm, &[0; 9]),
    );
    let mut data = upload(&comm, &[0; 9]);
    for _ in 0..3 {
        let address = data.address();
        stream.copy(produced.address(), address, 36);
        let request = comm.post(&call, stream.lend(data));
        stream.copy(address, consumed.address(), 36);
        stream.wait();
        data = request.wait().unwrap().0;
        assert_eq!(download(&consumed), [6; 9]);
    }
}

#[test]
fn a_call_runs_between_the_callers_earlier_and_later_work() {
    job::on_both(3, produce_reduce_consume);
}

#[test]
fn so_does_a_graph() {
    let mut options = job::options(Backend::Nccl);
    options.graphs = true;
    job::ranks(&options, 3, produce_reduce_consume);
}

#[test]
fn calls_on_two_streams_keep_their_order() {
    job::on_both(3, |mut comm| {
        let streams = [Stream::new(&comm), Stream::new(&comm)];
        let memories = [1, 10].map(|value| upload(&comm, &[value; 9]));
        let posts = streams.iter().zip(memories);
        let requests: Vec<_> = posts
            .map(|(stream, memory)| comm.post(&allreduce("ring", 9), stream.lend(memory)))
            .collect();
        streams[1].wait();
        let ended: Vec<_> = requests
            .into_iter()
            .map(|request| request.wait().unwrap())
            .collect();
        assert_eq!(
            [download(&ended[0].0), download(&ended[1].0)],
            [[3; 9], [30; 9]]
        );
    });
}

#[test]
fn a_stream_that_is_being_captured_is_refused() {
    job::on_both(1, |mut comm| {
        let (stream, memory, mut graph) = (Stream::new(&comm), upload(&comm, &[0]), null_mut());
        let mode = cuda::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive.
        unsafe { cuda::cuStreamBeginCapture_v2(stream.0, mode) };
        let status = comm.post(&allreduce("ring", 1), stream.lend(memory)).wait();
        assert_eq!(status.err().unwrap().kind(), ErrorKind::NotSupported);
        // SAFETY: the stream is alive, and the pointer is to a local.
        unsafe {
            cuda::cuStreamEndCapture(stream.0, &mut graph);
            cuda::cuGraphDestroy(graph);
        }
    });
}
