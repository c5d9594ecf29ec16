//! The folder in which `taillight compare` keeps its recordings.
//!
//! It holds a listing of the commands, and a numbered folder of recordings for each command. Users
//! put files of their own there too, so only files with the names that `compare` gives are ever
//! moved or deleted.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use taillight_builder::links;

/// The file that lists the commands. It also marks a folder as one that `compare` made.
const LISTING: &str = "commands.txt";

/// Where the recording of a command's run goes, within the folder. Both numbers count from 1.
pub fn recording_name(command: usize, round: usize) -> PathBuf {
    format!("{command}/{round:06}.tl").into()
}

/// Makes the folder for commands with these labels. An earlier comparison moves to `FOLDER.old`.
pub fn prepare(folder: &Path, labels: &[&str]) -> Result<()> {
    if holds_comparison(folder) {
        // `components` drops a trailing slash.
        let old = PathBuf::from(format!("{}.old", folder.components().as_path().display()));
        ensure!(
            holds_comparison(&old) || is_missing_or_empty(&old),
            "{} holds other files",
            old.display()
        );
        move_comparison(&links::resolve(folder)?, &links::resolve(&old)?)?;
    } else {
        ensure!(
            is_missing_or_empty(folder),
            "it holds other files, so name another -o"
        );
    }
    let mut listing = String::new();
    for (number, label) in (1..).zip(labels) {
        links::create_folder(&folder.join(number.to_string()))?;
        listing += &format!("{number}: {label}\n");
    }
    Ok(fs::write(links::resolve(&folder.join(LISTING))?, listing)?)
}

fn holds_comparison(folder: &Path) -> bool {
    fs::read(folder.join(LISTING)).is_ok_and(|listing| listing.starts_with(b"1: "))
}

fn is_missing_or_empty(folder: &Path) -> bool {
    match folder.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => !folder.exists(),
    }
}

/// Replaces the comparison in `to`, if there is one, with the comparison in `from`.
fn move_comparison(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for name in recordings(to)? {
        fs::remove_file(to.join(&name))?;
        remove_command_folder_if_empty(to, &name);
    }
    for name in recordings(from)? {
        let destination = to.join(&name);
        links::create_folder(destination.parent().unwrap_or(to))?;
        fs::rename(from.join(&name), destination)?;
        remove_command_folder_if_empty(from, &name);
    }
    fs::rename(from.join(LISTING), to.join(LISTING))
}

fn remove_command_folder_if_empty(folder: &Path, recording: &Path) {
    if let Some(command) = recording.parent() {
        // This fails while the folder holds anything.
        let _ = fs::remove_dir(folder.join(command));
    }
}

/// The files in `folder` that have a [`recording_name`]. Links are not followed.
fn recordings(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let number = |path: &Path| path.file_stem()?.to_str()?.parse::<usize>().ok();
    let mut names = Vec::new();
    for command in folder.read_dir()? {
        let command = command?;
        let Some(command_number) = number(&command.path()) else {
            continue;
        };
        if !command.file_type()?.is_dir() {
            continue;
        }
        for file in command.path().read_dir()? {
            let path = file?.path();
            if let Some(round) = number(&path)
                && let name = recording_name(command_number, round)
                && path == folder.join(&name)
            {
                names.push(name);
            }
        }
    }
    Ok(names)
}
