//! The tokio forms.

#![cfg(target_os = "linux")]

mod common;

use common::{numbered, place, small};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vnet_ldc::tokio::{Listener, Port, Stream};
use vnet_ldc::{Error, Frame};

fn pair(builder: vnet_ldc::Builder) -> (Port, Port) {
    let (near, far) = builder.pair().unwrap();
    (Port::new(near).unwrap(), Port::new(far).unwrap())
}

/// Polls it once, and drops it.
fn once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[tokio::test(flavor = "multi_thread")]
async fn hyper_serves_and_fetches_over_a_stream() {
    let (path, _directory) = place();
    let listener = Listener::bind(&path).unwrap();
    let server = tokio::spawn(async move {
        let reverse = hyper::service::service_fn(async |request: Request<Incoming>| {
            let body = request.collect().await?.to_bytes();
            Ok::<_, hyper::Error>(Response::new(Full::new(Bytes::from_iter(
                body.iter().copied().rev(),
            ))))
        });
        let stream = TokioIo::new(listener.accept().await.unwrap().into_stream());
        hyper::server::conn::http1::Builder::new()
            .serve_connection(stream, reverse)
            .await
    });
    let stream = TokioIo::new(Stream::connect(&path).await.unwrap());
    let (mut client, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    let connection = tokio::spawn(connection);
    for body in (0..50).map(|number| numbered(number, 3_000_000)) {
        client.ready().await.unwrap();
        let response = client
            .send_request(Request::new(Full::new(Bytes::from(body.clone()))))
            .await;
        let reversed = response.unwrap().collect().await.unwrap().to_bytes();
        assert!(reversed.iter().rev().eq(&body));
    }
    drop(client);
    connection.await.unwrap().unwrap();
    server.await.unwrap().unwrap();
}

#[tokio::test]
async fn cancelled_calls_lose_and_repeat_nothing() {
    let (mut near, mut far) = pair(small());
    let (mut sent, mut received, mut message) = (0, 0, Vec::new());
    while received < 3000 {
        while once(near.send(&numbered(sent, 2048)))
            .map(Result::unwrap)
            .is_ready()
        {
            sent += 1;
        }
        tokio::task::yield_now().await;
        while once(far.recv_vec(&mut message))
            .map(Result::unwrap)
            .is_ready()
        {
            assert!(message == numbered(received, 2048));
            received += 1;
        }
    }
}

#[tokio::test]
async fn two_tasks_on_one_thread_take_turns_and_see_the_end() {
    let (near, mut far) = pair(small().receive_buffers(2));
    let (mut sender, _receiver) = near.split();
    tokio::spawn(async move {
        for number in 0..3000 {
            sender.send(&numbered(number, 2048)).await.unwrap();
        }
        sender.reserve(0).await.unwrap().send(0).unwrap();
        assert_eq!(sender.send_batch(&["a", "b"]).await.unwrap(), 2);
        let file = tempfile::tempfile().unwrap();
        sender
            .send_frame(Frame::new(b"").fds(&[file.as_fd()]).ask_for_ack())
            .await
            .unwrap();
        sender.await_ack().await.unwrap();
    });
    for number in 0..3000 {
        assert!(far.message().await.unwrap().to_vec() == numbered(number, 2048));
    }
    let mut fds = Vec::new();
    for len in [0, 1, 1, 0] {
        assert_eq!(far.recv_with_fds(&mut [0], &mut fds).await.unwrap(), len);
    }
    assert_eq!(fds.len(), 1);
    assert!(matches!(far.recv(&mut []).await, Err(Error::Closed)));
}

#[tokio::test]
async fn a_ring_that_is_always_ready_does_not_starve_other_tasks() {
    let (mut near, mut far) = pair(vnet_ldc::Port::builder());
    (0..10_000).for_each(|_| near.try_send(b"").unwrap());
    let other = tokio::spawn(async {});
    for _ in 0..10_000 {
        far.recv(&mut []).await.unwrap();
    }
    assert!(other.is_finished());
}

#[tokio::test]
async fn a_stream_half_closes() {
    let (near, far) = pair(small());
    let (mut near, (mut reader, mut writer)) = (near.into_stream(), far.into_stream().split());
    tokio::spawn(async move {
        let count = tokio::io::copy(&mut reader, &mut tokio::io::sink())
            .await
            .unwrap();
        writer.write_u64(count).await.unwrap();
    });
    near.write_all(&[0; 100_000]).await.unwrap();
    near.shutdown().await.unwrap();
    assert_eq!(near.read_u64().await.unwrap(), 100_000);
    assert_eq!(near.read(&mut [0]).await.unwrap(), 0);
}
