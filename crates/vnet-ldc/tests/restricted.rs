//! Under resource limits, and after `fork`.

#![cfg(target_os = "linux")]

use rustix::process::{Resource, Rlimit, setrlimit};
use testkit::linux::in_a_fork;
use testkit::{PATIENCE, in_own_process};
use vnet_ldc::{Listener, Port, Wait};

fn limit(resource: Resource, most: u64) {
    let most = Some(most);
    setrlimit(
        resource,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
}

#[test]
fn a_listener_that_can_make_no_ring_says_why() {
    in_own_process(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = Listener::bind(&path).unwrap();
        let _client = Port::connect(&path).unwrap();
        limit(Resource::Fsize, 64 << 10);
        let error = listener.accept_timeout(PATIENCE).unwrap_err();
        assert!(error.to_string().contains("ulimit -f"), "{error}");
    });
}

#[test]
fn a_wait_with_no_descriptors_allowed_says_why() {
    in_own_process(|| {
        let (_near, mut far) = Port::pair().unwrap();
        limit(Resource::Nofile, 0);
        let error = far.recv_timeout(&mut [], PATIENCE).unwrap_err();
        assert!(error.to_string().contains("ulimit -n"), "{error}");
    });
}

#[test]
fn a_forked_copy_of_a_kept_message_does_not_free_its_buffer() {
    in_own_process(|| {
        let (mut near, mut far) = Port::builder().receive_buffers(1).pair().unwrap();
        near.limits(Wait::Never).unwrap();
        near.send(&[1; 999]).unwrap();
        let mut kept = Some(far.message(Wait::Never).unwrap().keep());
        in_a_fork(|| assert!(kept.take().unwrap().is_in_place()));
        near.send(&[2; 999]).unwrap();
        assert_eq!(kept.unwrap().to_vec(), [1; 999]);
    });
}
