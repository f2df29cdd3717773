//! Ends the process when any of its tasks or threads panics.
//!
//! tokio would end only that task. An agent whose poll of the metadata service had died would then look
//! healthy and hear no notice. One that exits is restarted, and resumes from the node's record.

pub fn exit_on_panic() {
    let print_message = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_message(panic);
        std::process::exit(libc::EXIT_FAILURE);
    }));
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    const IS_CHILD: &str = "_LAST_CALL_TEST_PANICS";

    /// The hook is the whole process's, so the test runs itself in another.
    #[tokio::test]
    async fn a_panic_in_a_spawned_task_ends_the_process_and_says_why() {
        if std::env::var_os(IS_CHILD).is_some() {
            super::exit_on_panic();
            tokio::spawn(async { panic!("the poll has died") }).await.ok();
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let ended = child.args(["--nocapture", "panic::tests"]).env(IS_CHILD, "1").output().unwrap();

        assert_eq!(ended.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&ended.stderr).contains("the poll has died"));
    }
}
