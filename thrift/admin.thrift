// The TabletAdmin service: what tabletd's commands do beyond the AccumuloProxy service.
//
// It shares the proxy's port. Wrap the protocol in a TMultiplexedProtocol named "TabletAdmin". A
// `credential` is as in proxy.thrift. Times named ...Ms are milliseconds, since the Unix epoch
// where they name a moment.

include "proxy.thrift"

namespace go admin
namespace py tabletd_thrift.admin
namespace java tabletd.thrift.admin

/** Whose properties are meant: a table's, a namespace's or, with neither, the system's. */
struct ConfigScope {
  1: optional string table
  2: optional string namespaceName
}

/** Changes to properties, applied together or not at all. */
struct ConfigChange {
  1: map<string, string> toSet
  2: list<string> toUnset
  /** Skips the dry run of the resulting context, iterators and volume chooser. */
  3: bool force
}

/** The arguments for an updateConfig that removes the cause of a failure. */
struct Repair {
  /** Where the setting at fault is set. */
  1: ConfigScope scope
  2: ConfigChange change
}

/** Why a tablet's compactions fail. */
struct Failure {
  /** iterator, context, chooser, io, catalog, panic or stalled. */
  1: string reason
  2: string message
  /** The property at fault, if known. */
  3: optional string property
  /** The iterator at fault, if known. */
  4: optional string iterator
  /** The key being read when it failed, if known. */
  5: optional proxy.Key key
  /** When the first of these attempts failed. */
  6: i64 sinceMs
  7: i32 attempts
  /** When the next attempt is due; absent if none is planned. */
  8: optional i64 nextRetryMs
  /** Present if one is known, and the caller may read the table's properties. */
  9: optional Repair repair
}

/** A copy of a tablet on another server: a standby, the target of a move, or what is left of either. */
struct TabletCopy {
  /** Empty once the table is deleted. */
  1: string table
  2: i64 tabletId
  /** Both are absent too if the tablet is gone. */
  3: optional binary prevEndRow
  4: optional binary endRow
  /** The tablet has been split, merged or deleted. */
  5: bool gone
  /** The server that has the tablet, or that it waits for. Empty if there is none. */
  6: string source
  7: string target
  /** What it is for. With neither, it is about to be removed, or is kept for another try. */
  8: bool standby
  9: bool move
  /**
   * queued, copying, following, ready (it could take over, and does not follow now), tombstoned or
   * error; down if its server is, and unknown if that does not answer.
   */
  10: string state
  /** Of the tablet's files on private disks. */
  11: i64 copiedBytes
  12: i64 totalBytes
  /** The writes that it has beyond its files. */
  13: i64 logBytes
  /** How long ago it last had every acknowledged write. Absent until it has been ready, and unless its source tells. */
  14: optional i64 lagMs
  /** When that was, by its own clock. Present if it is following or ready. */
  15: optional i64 currentAtMs
  /** It has a session with its source. */
  16: bool session
  /** Present while it holds its source's log: how much beyond the live segments. */
  17: optional i64 anchoredBytes
  /** Why its last attempt failed or, in state unknown, why its server did not tell. */
  18: optional string error
}

/** One server's part in all copies. */
struct CopyServer {
  1: string address
  /** Of the copies that it is the source of. */
  2: i32 sessions
  3: i32 anchors
  /** The log that only those keep. */
  4: i64 anchoredBytes
  5: i32 tombstones
  /** What a drain of it would copy: the sum of totalBytes over its tablets. */
  6: i64 privateBytes
  /** Present if it does not answer. Its figures are then 0, apart from privateBytes. */
  7: optional string error
}

/** What the servers say of their copies. */
struct Copies {
  /** In order of table and row. Those that are neither for a standby nor for a move come last. */
  1: list<TabletCopy> copies
  /** Sorted by address. Empty if one table was asked about. */
  2: list<CopyServer> servers
}

/** The sums over all copies. */
struct CopySummary {
  1: i32 wantedStandbys
  2: i32 followingStandbys
  /** That of the ready standby which is furthest behind. */
  3: i64 lagMs
  /** Moves, and standbys that are yet to be ready. */
  4: i32 underWay
  /** Up to eight of those, the ones that are fetching files first. */
  5: list<TabletCopy> examples
  6: i32 anchors
  7: i64 anchoredBytes
  8: i32 tombstones
}

/** One tablet: the rows in (prevEndRow, endRow]. An absent end is unbounded. */
struct TabletInfo {
  1: i64 id
  2: optional binary prevEndRow
  3: optional binary endRow
  /** The Thrift address of its server. In a cluster it is empty while no server has it. */
  4: string server
  /** Such as open, closing, unloaded or error; in a cluster also waiting or unknown. */
  5: string state
  /** Its files, not counting spills. */
  6: i32 files
  7: i64 fileBytes
  8: i32 spills
  9: i64 spilledBytes
  10: i64 memtableBytes
  /** Memory that a running minor compaction has reserved. */
  11: i64 reservedBytes
  /** The last flush request it has completed. */
  12: i64 flushId
  /** Present while minor compactions fail. */
  13: optional Failure failure
  /** Present while major compactions fail. */
  14: optional Failure majcFailure
  15: string table
  /** How many segments of the server's log stay for the sake of its memtables. */
  16: i32 logSegments
  /** How many logs of the server's earlier runs it still needs. */
  17: i32 earlierLogs
  /** In state waiting, why no server has it. In state unknown, why its server did not tell. */
  18: optional string reason
  /** Its standbys and the target of its move, if it has any. */
  19: optional list<TabletCopy> copies
  /** Its table.standby.count if it is on a private disk in a cluster. Absent for 0. */
  20: optional i32 wantedStandbys
}

/** Which tablets a call acts on, and how long it keeps trying. */
struct TabletOptions {
  /** Selects the tablet that holds this row. Absent: all of the table's. */
  1: optional binary row
  /** How long to wait for a repair. Absent or 0: one attempt. */
  2: optional i64 waitMs
}

/** The properties of a scope. */
struct Config {
  /** All that apply, inherited ones and defaults included. */
  1: map<string, string> effective
  /** Those set on the scope itself. */
  2: map<string, string> own
}

/** Why a table's settings cannot work. */
struct ConfigProblem {
  1: string table
  /** As in Failure. */
  2: string reason
  3: string message
}

/** The totals of one table. */
struct TableStatus {
  1: string name
  2: string id
  3: string state
  4: i32 tablets
  /** Tablets whose minor compactions are failing now. */
  5: i32 failingTablets
  /** Failed minor compactions since the server started. */
  6: i64 failedMincs
  7: i64 memtableBytes
  8: i64 spilledBytes
  9: i64 fileBytes
  /** Present while the table's settings cannot work. */
  10: optional ConfigProblem invalid
  /** How many of its tablets are in each state. */
  11: map<string, i32> tabletStates
  12: i32 files
  /** Its table.spill.max, which holds for each server. */
  13: i64 spillQuotaBytes
  /** The most logSegments of any of its tablets. */
  14: i32 logSegments
}

/** One cause of trouble, however many tablets and tables it affects. */
struct Problem {
  /**
   * What fails: load, minc, settings (a dry run of them) or majc. In a cluster also server (one does
   * not answer), waiting (no server has the tablets), log (another server's), drain, copy (tablet
   * copies), standby (some are missing) or lag (some are behind).
   */
  1: string kind
  /** With load, minc and majc, that of the tablet that has failed longest. Others have no times or attempts. */
  2: Failure failure
  /** Sorted. */
  3: list<string> tables
  4: i32 tablets
  /** Up to five of the tablets, those that have failed longest first. */
  5: list<TabletInfo> examples
  /** The sums over all the tablets. */
  6: i64 memtableBytes
  7: i64 spilledBytes
  /** The most of any of the tablets. */
  8: i32 logSegments
  9: i32 earlierLogs
  /** Why writes are held, for each of the tables whose are. */
  10: map<string, string> heldWrites
  /** In a cluster, the servers that have the problem or, with waiting, that are waited for. Sorted. */
  11: optional list<string> servers
}

/** A compaction that is writing its file. */
struct Compaction {
  1: string table
  2: optional binary prevEndRow
  3: optional binary endRow
  /** minc or majc. A spill counts as a minc. */
  4: string kind
  5: i64 startedMs
  6: i64 entriesRead
  7: i64 entriesWritten
  /** Present in a cluster. */
  8: optional string server
}

/** One server. The figures of one that is down or does not answer are 0, apart from tablets. */
struct ServerInfo {
  /** Its Thrift address. */
  1: string address
  2: string httpAddress
  /** up, draining, not answering, or down. One that is down is listed while tablets wait for it. */
  3: string state
  4: bool manager
  5: string version
  6: i64 startedMs
  7: i64 uptimeMs
  /** Those that it serves or is to load or, if it is down, that wait for it. */
  8: i32 tablets
  9: i32 failingTablets
  10: i64 memoryUsedBytes
  11: i64 memoryBudgetBytes
  12: i64 logBytes
  13: i64 logLimitBytes
  /** Present if it does not answer. */
  14: optional string error
}

/** How a server is drained. */
struct DrainOptions {
  /** As in TabletOptions. */
  1: optional i64 waitMs
  /** Ends the drain instead, so that the server takes tablets again. */
  2: optional bool cancel
}

/** Which tablets are given to their standbys. */
struct PromoteOptions {
  /** Selects the tablet that holds this row. Absent: all that wait for a server that is down. */
  1: optional binary row
  /** The server that is to take over. Absent: for each tablet, the standby that has most of it. */
  2: optional string to
  /** Gives up the writes that the standbys lack. Without it nothing changes. */
  3: bool acceptLoss
}

/** What was done, or could be, for a tablet that waits for a server that is down. */
struct Promotion {
  1: string table
  2: i64 tabletId
  3: optional binary prevEndRow
  4: optional binary endRow
  /** The server that is down. */
  5: string fromServer
  /** The standby's server. It is empty if none can take over. */
  6: string toServer
  /** The standby has every write that was acknowledged before this, by its own clock. */
  7: optional i64 currentAtMs
  /** It is known to lack nothing. */
  8: bool lossless
  /** Batches of mutations that it is known to lack, since they were flushed. It may lack more. */
  9: i64 missingWrites
  10: bool promoted
  /** Why no standby can take over, why this one did not or, if it did, why the tablet does not serve. */
  11: optional string error
}

/**
 * The totals of a server or, in a cluster, the sums over those that answer. Counts of events are
 * since each started.
 */
struct ServerStatus {
  1: string instanceId
  /** The Thrift address of the server that was asked. The next two are also its own. */
  2: string server
  3: string version
  4: i64 startedMs
  5: i64 memoryBudgetBytes
  6: i64 memoryUsedBytes
  7: i64 memoryReservedBytes
  /** The live segments of the write-ahead log. */
  8: i64 logBytes
  9: list<TableStatus> tables
  /** The server's clock. */
  10: i64 nowMs
  /** The gravest first. */
  11: list<Problem> problems
  /** Writes that are waiting now for memory, log space or a spill quota. */
  12: i32 heldWrites
  13: i32 logSegments
  /** The logBytes from which writes are held. */
  14: i64 logLimitBytes
  /** Present while the log of the server that was asked cannot be written. */
  15: optional string logFailure
  16: i64 completedMincs
  17: i64 failedMincs
  18: i64 completedMajcs
  19: i64 failedMajcs
  20: i32 queuedMajcs
  /** The oldest first. */
  21: list<Compaction> compactions
  /** Present in a cluster. */
  22: optional list<ServerInfo> servers
  23: optional CopySummary copies
}

/** One part of a backup: the catalog, a sorted file, or a file of a log. */
struct BackupPiece {
  /** As in docs/formats/backup.md. */
  1: string name
  2: i64 size
}

/** The instance at one instant. The server keeps its pieces until it ends. */
struct Backup {
  1: string id
  2: string instanceId
  /** The run of the server that began it. */
  3: string run
  4: i64 takenMs
  /** It ends by itself after this long without a call. */
  5: i64 idleMs
  /** Those of logs come first. */
  6: list<BackupPiece> pieces
  7: list<string> warnings
}

/** How files are imported. */
struct ImportOptions {
  /** Gives the cells of a directory of RFiles the time of the import. */
  1: optional bool setTime
  /** As in TabletOptions, for the flush that comes before files are added to a table. */
  2: optional i64 waitMs
  /** These change an export's properties. */
  3: optional map<string, string> toSet
  4: optional list<string> toUnset
  /** Reads the files' indexes, checks the settings, and changes nothing. */
  5: optional bool dryRun
}

/** An import or an export that has succeeded. */
struct Transferred {
  /** importDirectory, importTable or exportTable. */
  1: string operation
  /** The RFiles read or written. */
  2: i32 files
  /** The table's tablets or, for importDirectory, those that got cells. */
  3: i32 tablets
  /** What was written, deletes included. In a dry run, all that the files hold, and no bytes. */
  4: i64 cells
  5: i64 bytes
  /** Such as each of the table's iterators, constraints and settings that will not work. */
  6: list<string> warnings
}

/** An import or an export under way. */
struct Transfer {
  /** As in Transferred. */
  1: string operation
  2: string table
  3: string directory
  4: string user
  /** checking, flushing, rewriting or committing. */
  5: string stage
  6: i64 startedMs
  /** Those written so far. */
  7: i64 cells
  /** An estimate, or 0. */
  8: i64 expectedCells
}

/** Minor compactions are failing. The tablet is as it was, and takes reads and writes. */
exception Refused {
  1: string msg
  2: optional Failure failure
}

/** The table or namespace does not exist, or the server cannot read a piece of a backup. */
exception NotFound {
  1: string msg
}

/** Bad credentials or a missing permission. */
exception Denied {
  1: string msg
  /** Accumulo's word for it, such as BAD_CREDENTIALS or PERMISSION_DENIED. */
  2: string code
}

/** The request cannot work as it stands. */
exception InvalidArgument {
  1: string msg
}

/** Any other failure. */
exception Unavailable {
  1: string msg
}

service TabletAdmin {
  /** Returns a table's tablets in row order. */
  list<TabletInfo> tablets(1: binary credential, 2: string table)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Writes tablets' memtables to files. */
  void flush(1: binary credential, 2: string table, 3: TabletOptions options = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Flushes and closes tablets. They stay unloaded, across restarts, until load or onlineTable. */
  void unload(1: binary credential, 2: string table, 3: TabletOptions options = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Opens unloaded tablets. */
  void load(1: binary credential, 2: string table, 3: TabletOptions options = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Splits tablets so that each of these rows ends one. waitMs is as in TabletOptions. */
  void split(1: binary credential, 2: string table, 3: list<binary> rows, 4: i64 waitMs)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Sets and unsets properties in one write. */
  void updateConfig(1: binary credential, 2: ConfigScope scope = {}, 3: ConfigChange change = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns the properties of a scope. */
  Config getConfig(1: binary credential, 2: ConfigScope scope = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Dry-runs the settings of each table in a scope, and returns what cannot work. */
  list<ConfigProblem> checkConfig(1: binary credential, 2: ConfigScope scope = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns what is wrong, and the totals of the servers and their tables. */
  ServerStatus status(1: binary credential)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns the servers, sorted by address. */
  list<ServerInfo> servers(1: binary credential)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /**
   * Moves the tablet that holds a row to the server at an address. waitMs is as in TabletOptions. A copy
   * of private files takes as long as it makes progress, whatever waitMs is. Hanging up cancels it.
   */
  void move(1: binary credential, 2: string table, 3: binary row, 4: string server, 5: i64 waitMs)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Moves all tablets off a server, which gets no more until it restarts, even after a refusal. */
  void drain(1: binary credential, 2: string server, 3: DrainOptions options = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns the copies of a table's tablets or, with "", of all. An embedded server has none. */
  Copies copies(1: binary credential, 2: string table)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /**
   * Gives tablets whose server is down to their standbys: those of a table or, with "", of all. It
   * raises InvalidArgument if there is no such tablet. Each that is left has an error in its result.
   */
  list<Promotion> promote(1: binary credential, 2: string table, 3: PromoteOptions options = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /**
   * Imports a directory within this server's general.import.dirs, wholly or not at all. An export makes
   * a new table; other RFiles are added to one that exists. Hanging up cancels it.
   */
  Transferred importFiles(1: binary credential, 2: string table, 3: string directory, 4: ImportOptions options = {})
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Exports a table into such a directory. One that is online is flushed first: waitMs is as in TabletOptions. */
  Transferred exportFiles(1: binary credential, 2: string table, 3: string directory, 4: i64 waitMs)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns those under way on this server, oldest first: all with the system permission, or else the caller's. */
  list<Transfer> transfers(1: binary credential)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Pins the instance as it is now. It needs no flush, and holds no write back. */
  Backup beginBackup(1: binary credential)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns the SHA-256 of a piece that the backup lists. */
  binary checksumBackupPiece(1: binary credential, 2: string backup, 3: string piece)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Returns length bytes of a piece, at most 4 MiB, or fewer at its end. */
  binary readBackupPiece(1: binary credential, 2: string backup, 3: string piece, 4: i64 offset, 5: i32 length)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Gives up the pieces under wal/, so that the server can free their space. */
  void releaseBackupLogs(1: binary credential, 2: string backup)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)

  /** Gives up all of a backup's pieces. It succeeds if the backup has ended already. */
  void endBackup(1: binary credential, 2: string backup)
    throws (1: Refused refused, 2: NotFound notFound, 3: Denied denied,
      4: InvalidArgument invalidArgument, 5: Unavailable unavailable)
}
