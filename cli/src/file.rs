//! Writes a file so that a failure leaves what was there.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use quadrille_exec::check_file_size;
use tempfile::NamedTempFile;

/// As in Linux.
const LINKS_MAX: usize = 40;

/// What a path leads to.
pub enum Destination {
    /// A regular file, or none yet, by its path without links.
    File(PathBuf),
    /// A device, a pipe, or a file that a descriptor such as `/dev/stdout` holds open.
    Stream,
}

/// Follows symbolic links, also to a file that does not exist yet.
pub fn place(path: &Path) -> io::Result<Destination> {
    let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    match path.metadata() {
        Ok(about) if about.is_dir() => return Err(io::Error::other("it is a folder")),
        Ok(about) if !about.is_file() => return Ok(Destination::Stream),
        Err(error) if error.kind() != ErrorKind::NotFound || names_folder => return Err(error),
        _ => {}
    }
    let mut path = std::path::absolute(path)?;
    for _ in 0..LINKS_MAX {
        let (folder, name) = (folder_of(&path), path.file_name().unwrap_or_default());
        let folder = (folder.canonicalize())
            .map_err(|_| io::Error::other(format!("there is no folder {}", folder.display())))?;
        if folder.starts_with("/proc") && folder.ends_with("fd") {
            return Ok(Destination::Stream);
        }
        match path.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(Destination::File(folder.join(name))),
        }
    }
    Err(io::Error::other("it has too many symbolic links"))
}

/// Fails as a write would, and changes nothing.
pub fn probe(path: &Path) -> io::Result<()> {
    match existing(path)? {
        Some(_) => Ok(()),
        None => temporary(folder_of(path), 0o600, b"").map(drop),
    }
}

/// Fails if the file exists.
pub fn create(path: &Path, bytes: &[u8]) -> io::Result<()> {
    temporary(folder_of(path), 0o666, bytes)?.persist_noclobber(path)?;
    Ok(())
}

/// Keeps the permissions, and if it may the owner.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let Some(old) = existing(path)? else {
        temporary(folder_of(path), 0o666, bytes)?.persist(path)?;
        return Ok(());
    };
    let about = old.metadata()?;
    let renamed = temporary(folder_of(path), 0o600, bytes).and_then(|new| {
        _ = fchown(&new, Some(about.uid()), None);
        _ = fchown(&new, None, Some(about.gid()));
        new.as_file().set_permissions(about.permissions())?;
        Ok(new.persist(path).map(drop)?)
    });
    match renamed.as_ref().map_err(io::Error::kind) {
        // Its folder is not the user's, or it is mounted by itself, as into a container.
        Err(
            ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem,
        ) => overwrite(&old, bytes),
        _ => renamed,
    }
}

/// Adds all of `bytes` to the end of the file, or nothing.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    extend(&File::options().append(true).open(path)?, bytes)
}

/// A new file in `folder` that holds `bytes`, and goes when it is dropped.
pub fn temporary(folder: &Path, mode: u32, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".quadrille-");
    builder.permissions(Permissions::from_mode(mode));
    let file = builder.tempfile_in(folder).map_err(|it| it.kind())?;
    extend(file.as_file(), bytes)?;
    Ok(file)
}

/// Takes the room first, so that a full disk shows before an old byte is lost.
fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    check_file_size(bytes.len() as u64)?;
    let old_len = file.metadata()?.len() as usize;
    let (head, tail) = bytes.split_at(old_len.min(bytes.len()));
    extend(file, tail)?;
    file.write_all_at(head, 0)?;
    file.set_len(bytes.len() as u64)
}

fn extend(file: &File, bytes: &[u8]) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    let len = file.metadata()?.len();
    check_file_size(len + bytes.len() as u64)?;
    // A network file system may report a full disk only when it is synchronised.
    let written = (file.write_all_at(bytes, len)).and_then(|()| file.sync_data());
    written.inspect_err(|_| _ = file.set_len(len))
}

/// Writes to a [`Destination::Stream`]. A reader that has gone away, such as `head`, is no error.
pub fn stream(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opened again, a file that standard output is redirected to would have a second offset.
    let written = if is_same(path, "/dev/stdout".as_ref()) {
        let mut out = io::stdout().lock();
        out.write_all(bytes).and_then(|()| out.flush())
    } else if is_same(path, "/dev/stderr".as_ref()) {
        io::stderr().write_all(bytes)
    } else {
        File::options().append(true).open(path)?.write_all(bytes)
    };
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Whether both paths lead to one file, through links of either kind.
pub fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    one == other || identity(one).is_some_and(|it| Some(it) == identity(other))
}

/// Opening it honours a file that was made read-only, which a rename would not.
fn existing(path: &Path) -> io::Result<Option<File>> {
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_overwritten_in_place_by_a_longer_or_a_shorter_one() {
        let file = temporary(&std::env::temp_dir(), 0o600, b"old").unwrap();
        for text in ["a longer one", "new"] {
            overwrite(file.as_file(), text.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }
}
