//! Keeps idle connections, so that a run connects once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use ashore_core::{ErrorKind, Result};

use crate::dialect::Dialect;
use crate::driver::{Access, Database, Driver};

pub struct Pool {
    database: Box<dyn Database>,
    idle: Mutex<Vec<Box<dyn Driver>>>,
    has_connected: AtomicBool,
}

impl Pool {
    pub fn new(database: Box<dyn Database>) -> Self {
        Self { database, idle: Mutex::default(), has_connected: AtomicBool::new(false) }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.database.dialect()
    }

    pub async fn take(&self) -> Result<Box<dyn Driver>> {
        if let Some(driver) = self.idle.lock().ok().and_then(|mut idle| idle.pop()) {
            return Ok(driver);
        }
        let driver =
            self.database.connect().await.map_err(|error| match self.has_connected.load(Ordering::Relaxed) {
                // A server that has never answered is more likely a wrong address than a restart, so it is not retried.
                false if error.kind() == ErrorKind::Transient => error.with_kind(ErrorKind::Destination),
                _ => error,
            })?;
        self.has_connected.store(true, Ordering::Relaxed);
        Ok(driver)
    }

    /// A connection with an open transaction.
    pub async fn begin(&self, access: Access) -> Result<Box<dyn Driver>> {
        let mut driver = self.take().await?;
        driver.begin(access).await?;
        Ok(driver)
    }

    /// Rolls back whatever is open. A connection that is dropped instead of given back is closed, which does the same.
    pub async fn give_back(&self, mut driver: Box<dyn Driver>) {
        if driver.rollback().await
            && let Ok(mut idle) = self.idle.lock()
        {
            idle.push(driver);
        }
    }
}
