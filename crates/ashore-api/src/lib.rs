//! REST APIs and Singer taps as sources. Each gathers a load's records in a temporary file before the load begins, so no
//! transaction waits for them, and they are read as a file of JSON lines is.

mod client;
mod definition;
mod gathered;
mod pace;
mod page;
mod pages;
mod request;
mod rest;
mod signs;
mod singer;
mod template;
mod token;

pub use definition::definition;
pub use rest::{problems, rest_source};
pub use singer::{singer_source, stream_key};

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
