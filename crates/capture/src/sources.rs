//! Looks up source lines on a thread of its own, since debug information can take seconds to load.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use taillight_recording::{FunctionId, Source};
use taillight_symbols::{FileAddress, Lines};

use crate::modules::ModuleFile;

/// Modules whose debug information stays loaded.
const LOADED: usize = 8;

type Question = (FunctionId, Arc<ModuleFile>, FileAddress);

pub struct Sources {
    questions: Option<Sender<Question>>,
    answers: Receiver<Source>,
}

impl Sources {
    pub fn start() -> std::io::Result<Self> {
        let (questions, asked) = channel();
        let (answer, answers) = channel();
        thread::Builder::new().name("sources".into()).spawn(move || serve(&asked, &answer))?;
        Ok(Self { questions: Some(questions), answers })
    }

    pub fn ask(&self, function: FunctionId, file: &Arc<ModuleFile>, address: FileAddress) {
        if let Some(questions) = &self.questions {
            let _ = questions.send((function, file.clone(), address));
        }
    }

    pub fn answers_so_far(&self) -> Vec<Source> {
        self.answers.try_iter().collect()
    }

    pub fn remaining_answers(&mut self) -> Vec<Source> {
        self.questions = None;
        self.answers.iter().collect()
    }
}

fn serve(asked: &Receiver<Question>, answer: &Sender<Source>) {
    // The most recently used is last.
    let mut loaded: Vec<(Arc<ModuleFile>, Option<Lines>)> = Vec::new();
    for (function, file, address) in asked {
        let entry = match loaded.iter().position(|entry| Arc::ptr_eq(&entry.0, &file)) {
            Some(index) => loaded.remove(index),
            None => (file.clone(), file.binary.as_ref().ok().and_then(Lines::load)),
        };
        if let Some(location) = entry.1.as_ref().and_then(|lines| lines.find(address)) {
            let _ = answer.send(Source { function, file: location.file, line: location.line });
        }
        if loaded.len() == LOADED {
            loaded.remove(0);
        }
        loaded.push(entry);
    }
}
