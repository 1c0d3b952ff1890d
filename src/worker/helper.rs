//! A thread that does one slow job at a time for a role's loop. It ends when the helper is dropped.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};

pub(super) struct Helper<Job, Answer> {
    jobs: mpsc::Sender<Job>,
    answers: mpsc::Receiver<Result<Answer>>,
    is_busy: bool,
}

impl<Job: Send + 'static, Answer: Send + 'static> Helper<Job, Answer> {
    /// `equip` runs on the new thread, so what it makes need not be `Send`.
    pub fn start<Work>(name: &str, equip: impl FnOnce() -> Result<Work> + Send + 'static) -> Result<Self>
    where
        Work: FnMut(Job) -> Answer,
    {
        let ((jobs, queue), (report, answers)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new().name(name.into()).spawn(move || match equip() {
            Ok(mut work) => queue.into_iter().for_each(|job| _ = report.send(Ok(work(job)))),
            Err(error) => _ = report.send(Err(error)),
        })?;
        Ok(Self { jobs, answers, is_busy: false })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// If the thread is gone, [`Self::answer`] says so.
    pub fn ask(&mut self, job: Job) {
        self.is_busy = true;
        let _ = self.jobs.send(job);
    }

    pub fn answer(&mut self, wait: Duration) -> Result<Option<Answer>> {
        match self.answers.recv_timeout(wait) {
            Ok(answer) => {
                self.is_busy = false;
                answer.map(Some)
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("a helper thread has stopped"),
        }
    }
}
