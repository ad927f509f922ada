// The AccumuloProxy service, wire-compatible with the Thrift proxy of Apache Accumulo 1.5 and later.
//
// Connect with the framed transport and the compact or binary protocol. A `credential` is either
// what `login` returned or the server's shared secret.
//
// Field ids, types and exception slots are fixed by existing clients. After any other change, run
// scripts/generate.sh.

namespace go proxy
namespace py tabletd_thrift.proxy
namespace java tabletd.thrift.proxy

/**
 * Names one version of one cell. An absent field is empty; an absent timestamp sorts first in its
 * cell. In Go, start from NewKey: a Key literal has timestamp 0.
 */
struct Key {
  1: binary row
  2: binary colFamily
  3: binary colQualifier
  4: binary colVisibility
  5: i64 timestamp = 0x7FFFFFFFFFFFFFFF
}

/** How many leading fields of a key count. */
enum PartialKey {
  ROW = 0,
  ROW_COLFAM = 1,
  ROW_COLFAM_COLQUAL = 2,
  ROW_COLFAM_COLQUAL_COLVIS = 3,
  ROW_COLFAM_COLQUAL_COLVIS_TIME = 4,
  ROW_COLFAM_COLQUAL_COLVIS_TIME_DEL = 5,
}

/** A span of keys. An absent end is unbounded. */
struct Range {
  1: optional Key start
  2: bool startInclusive
  3: optional Key stop
  4: bool stopInclusive
}

/** One entry of a table. */
struct KeyValue {
  1: Key key
  2: binary value
}

/** One entry, and whether another follows it. */
struct KeyValueAndPeek {
  1: KeyValue keyValue
  2: bool hasNext
}

/** One page of a scan. `more` is true when the page is full, so the last page may be empty. */
struct ScanResult {
  1: list<KeyValue> results
  2: bool more
}

/**
 * One put, or with deleteCell one delete. Family and qualifier must be present; without a
 * timestamp the server assigns one.
 */
struct ColumnUpdate {
  1: binary colFamily
  2: binary colQualifier
  3: optional binary colVisibility
  4: optional i64 timestamp
  5: optional binary value
  6: optional bool deleteCell
}

/** Selects one column or, without a qualifier, a whole family. */
struct ScanColumn {
  1: binary colFamily
  2: optional binary colQualifier
}

/** When an iterator runs: in minor compactions, major compactions or scans. */
enum IteratorScope {
  MINC = 0,
  MAJC = 1,
  SCAN = 2,
}

/**
 * An iterator and its options. Lower priorities run closer to the data. `properties` must be
 * present.
 */
struct IteratorSetting {
  1: i32 priority
  2: string name
  3: string iteratorClass
  4: map<string, string> properties
}

/**
 * What a scanner reads. Absent authorizations are all of the user's; an empty set is none.
 * bufferSize has no effect.
 */
struct ScanOptions {
  1: optional set<binary> authorizations
  2: optional Range range
  3: optional list<ScanColumn> columns
  4: optional list<IteratorSetting> iterators
  5: optional i32 bufferSize
}

/**
 * What a batch scanner reads. Absent ranges are the whole table; an empty list is an error. Each
 * range includes its start and excludes its stop, whatever its flags say.
 */
struct BatchScanOptions {
  1: optional set<binary> authorizations
  2: optional list<Range> ranges
  3: optional list<ScanColumn> columns
  4: optional list<IteratorSetting> iterators
  5: optional i32 threads
}

/** How far a write has got when it is acknowledged. DEFAULT is the table's level. */
enum Durability {
  DEFAULT = 0,
  NONE = 1,
  LOG = 2,
  FLUSH = 3,
  SYNC = 4,
}

/** A writer's buffering. Zero selects the default. */
struct WriterOptions {
  1: i64 maxMemory
  2: i64 latencyMs
  3: i64 timeoutMs
  4: i32 threads
  5: optional Durability durability
}

/** A cell within a row. */
struct Column {
  1: binary colFamily
  2: binary colQualifier
  3: binary colVisibility
}

/** Holds when the cell has this value or, without a value, does not exist. */
struct Condition {
  1: Column column
  2: optional i64 timestamp
  3: optional binary value
  4: optional list<IteratorSetting> iterators
}

/** Updates to one row, applied only if every condition holds. */
struct ConditionalUpdates {
  2: list<Condition> conditions
  3: list<ColumnUpdate> updates
}

/** What became of a conditional mutation. */
enum ConditionalStatus {
  ACCEPTED = 0,
  REJECTED = 1,
  VIOLATED = 2,
  UNKNOWN = 3,
  INVISIBLE_VISIBILITY = 4,
}

/** A conditional writer's settings. Absent authorizations are none. */
struct ConditionalWriterOptions {
  1: optional i64 maxMemory
  2: optional i64 timeoutMs
  3: optional i32 threads
  4: optional set<binary> authorizations
  5: optional Durability durability
}

/** Where a table's assigned timestamps come from: a counter or the clock. */
enum TimeType {
  LOGICAL = 0,
  MILLIS = 1,
}

/** A compaction plug-in and its options. */
struct PluginConfig {
  1: string className
  2: map<string, string> options
}

/** The bytes in the files that exactly these tables share. */
struct DiskUsage {
  1: list<string> tables
  2: i64 usage
}

/** A tablet: the rows in (prevEndRow, endRow]. An absent end is unbounded. */
struct KeyExtent {
  1: string tableId
  2: optional binary endRow
  3: optional binary prevEndRow
}

/** Whether a scan has one range or many. */
enum ScanType {
  SINGLE = 0,
  BATCH = 1,
}

/** What a scan is doing. */
enum ScanState {
  IDLE = 0,
  RUNNING = 1,
  QUEUED = 2,
}

/** An open scan. Times are in milliseconds. */
struct ActiveScan {
  1: string client
  2: string user
  3: string table
  4: i64 age
  5: i64 idleTime
  6: ScanType type
  7: ScanState state
  8: KeyExtent extent
  9: list<Column> columns
  10: list<IteratorSetting> iterators
  11: list<binary> authorizations
}

/** What a compaction reads. */
enum CompactionType {
  MINOR = 0,
  MERGE = 1,
  MAJOR = 2,
  FULL = 3,
}

/** Why a compaction started. */
enum CompactionReason {
  USER = 0,
  SYSTEM = 1,
  CHOP = 2,
  IDLE = 3,
  CLOSE = 4,
}

/** A running compaction. Its age is in milliseconds. */
struct ActiveCompaction {
  1: KeyExtent extent
  2: i64 age
  3: list<string> inputFiles
  4: string outputFile
  5: CompactionType type
  6: CompactionReason reason
  7: string localityGroup
  8: i64 entriesRead
  9: i64 entriesWritten
  10: list<IteratorSetting> iterators
}

/** A right over the whole instance. */
enum SystemPermission {
  GRANT = 0,
  CREATE_TABLE = 1,
  DROP_TABLE = 2,
  ALTER_TABLE = 3,
  CREATE_USER = 4,
  DROP_USER = 5,
  ALTER_USER = 6,
  SYSTEM = 7,
  CREATE_NAMESPACE = 8,
  DROP_NAMESPACE = 9,
  ALTER_NAMESPACE = 10,
  OBTAIN_DELEGATION_TOKEN = 11,
}

/** A right over a namespace and its tables. */
enum NamespacePermission {
  READ = 0,
  WRITE = 1,
  ALTER_NAMESPACE = 2,
  GRANT = 3,
  ALTER_TABLE = 4,
  CREATE_TABLE = 5,
  DROP_TABLE = 6,
  BULK_IMPORT = 7,
  DROP_NAMESPACE = 8,
}

/** A right over one table. */
enum TablePermission {
  READ = 2,
  WRITE = 3,
  BULK_IMPORT = 4,
  ALTER_TABLE = 5,
  GRANT = 6,
  DROP_TABLE = 7,
}

/** Any failure without an exception of its own. */
exception AccumuloException {
  1: string msg
}

/**
 * Bad credentials or a missing right; the text has a code such as PERMISSION_DENIED. Reading from
 * a scanner reports every failure this way.
 */
exception AccumuloSecurityException {
  1: string msg
}

/** No table has that name. */
exception TableNotFoundException {
  1: string msg
}

/** A table already has that name. */
exception TableExistsException {
  1: string msg
}

/** No namespace has that name. */
exception NamespaceNotFoundException {
  1: string msg
}

/** A namespace already has that name. */
exception NamespaceExistsException {
  1: string msg
}

/** The namespace still has tables. */
exception NamespaceNotEmptyException {
  1: string msg
}

/** Some mutations were not written. Others sent with them may have been. */
exception MutationsRejectedException {
  1: string msg
}

/** The scanner was closed, has expired or never existed. */
exception UnknownScanner {
  1: string msg
}

/** The writer was closed, has expired or never existed. */
exception UnknownWriter {
  1: string msg
}

/** nextEntry was called after the last entry. */
exception NoMoreEntriesException {
  1: string msg
}

service AccumuloProxy {
  // Logging in.

  /** Exchanges a user name and the property `password` for a credential. */
  binary login(1: string principal, 2: map<string, string> loginProperties)
    throws (1: AccumuloSecurityException denied)

  // Tables.

  /** Creates a table. With versioningIter it keeps one version of each cell. */
  void createTable(1: binary credential, 2: string tableName, 3: bool versioningIter,
      4: TimeType type = TimeType.MILLIS)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableExistsException tableExists)

  /** Deletes a table and its data. */
  void deleteTable(1: binary credential, 2: string tableName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Renames a table within its namespace. */
  void renameTable(1: binary credential, 2: string oldTableName, 3: string newTableName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound, 4: TableExistsException tableExists)

  /** Creates a table that starts with another's files and properties. */
  void cloneTable(1: binary credential, 2: string tableName, 3: string newTableName, 4: bool flush,
      5: map<string, string> propertiesToSet, 6: set<string> propertiesToExclude)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound, 4: TableExistsException tableExists)

  /** Tells whether a table has this name. */
  bool tableExists(1: binary credential, 2: string tableName)

  /** Returns the names of all tables. */
  set<string> listTables(1: binary credential)

  /** Returns each table's id by its name. */
  map<string, string> tableIdMap(1: binary credential)

  /** Unloads a table's tablets. */
  void offlineTable(1: binary credential, 2: string tableName, 3: bool wait = false)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Loads a table's tablets. */
  void onlineTable(1: binary credential, 2: string tableName, 3: bool wait = false)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns the space that tables take, grouped by which of them share it. */
  list<DiskUsage> getDiskUsage(1: binary credential, 2: set<string> tables)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Writes a description of an offline table into a directory. */
  void exportTable(1: binary credential, 2: string tableName, 3: string exportDir)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Creates a table from an exported one. */
  void importTable(1: binary credential, 2: string tableName, 3: string importDir)
    throws (1: TableExistsException tableExists, 2: AccumuloException failed,
      3: AccumuloSecurityException denied)

  /** Adds the sorted files of a directory to a table. */
  void importDirectory(1: binary credential, 2: string tableName, 3: string importDir,
      4: string failureDir, 5: bool setTime)
    throws (1: TableNotFoundException tableNotFound, 2: AccumuloException failed,
      3: AccumuloSecurityException denied)

  // Tablets. A pair of rows selects (startRow, endRow]; an absent row is unbounded.

  /** Splits tablets so that each of these rows ends one. */
  void addSplits(1: binary credential, 2: string tableName, 3: set<binary> splits)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns at most maxSplits split rows, in order. */
  list<binary> listSplits(1: binary credential, 2: string tableName, 3: i32 maxSplits)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Joins the tablets that hold these rows. */
  void mergeTablets(1: binary credential, 2: string tableName, 3: binary startRow, 4: binary endRow)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Removes these rows. */
  void deleteRows(1: binary credential, 2: string tableName, 3: binary startRow, 4: binary endRow)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Writes the memtables of these rows to files. */
  void flushTable(1: binary credential, 2: string tableName, 3: binary startRow, 4: binary endRow,
      5: bool wait)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Rewrites the files of these rows, through further iterators if any are given. */
  void compactTable(1: binary credential, 2: string tableName, 3: binary startRow,
      4: binary endRow, 5: list<IteratorSetting> iterators, 6: bool flush, 7: bool wait,
      8: PluginConfig selectorConfig, 9: PluginConfig configurerConfig)
    throws (1: AccumuloSecurityException denied, 2: TableNotFoundException tableNotFound,
      3: AccumuloException failed)

  /** Stops what compactTable started. */
  void cancelCompaction(1: binary credential, 2: string tableName)
    throws (1: AccumuloSecurityException denied, 2: TableNotFoundException tableNotFound,
      3: AccumuloException failed)

  /** Cuts a range at tablet boundaries into at most maxSplits ranges. */
  set<Range> splitRangeByTablets(1: binary credential, 2: string tableName, 3: Range range,
      4: i32 maxSplits)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Forgets where a table's tablets were last seen. */
  void clearLocatorCache(1: binary credential, 2: string tableName)
    throws (1: TableNotFoundException tableNotFound)

  // Table settings.

  /** Returns the properties in effect for a table. */
  map<string, string> getTableProperties(1: binary credential, 2: string tableName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Sets one property of a table. */
  void setTableProperty(1: binary credential, 2: string tableName, 3: string property,
      4: string value)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Unsets one property of a table. */
  void removeTableProperty(1: binary credential, 2: string tableName, 3: string property)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Adds an iterator to these scopes of a table. */
  void attachIterator(1: binary credential, 2: string tableName, 3: IteratorSetting setting,
      4: set<IteratorScope> scopes)
    throws (1: AccumuloSecurityException denied, 2: AccumuloException failed,
      3: TableNotFoundException tableNotFound)

  /** Takes an iterator out of these scopes of a table. */
  void removeIterator(1: binary credential, 2: string tableName, 3: string iterName,
      4: set<IteratorScope> scopes)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns one of a table's iterators. */
  IteratorSetting getIteratorSetting(1: binary credential, 2: string tableName,
      3: string iteratorName, 4: IteratorScope scope)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns the scopes of each of a table's iterators. */
  map<string, set<IteratorScope>> listIterators(1: binary credential, 2: string tableName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Raises if the iterator's name or priority is taken in the table. */
  void checkIteratorConflicts(1: binary credential, 2: string tableName,
      3: IteratorSetting setting, 4: set<IteratorScope> scopes)
    throws (1: AccumuloSecurityException denied, 2: AccumuloException failed,
      3: TableNotFoundException tableNotFound)

  /** Adds a constraint to a table and returns its number. */
  i32 addConstraint(1: binary credential, 2: string tableName, 3: string constraintClassName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Removes a table's constraint by its number. */
  void removeConstraint(1: binary credential, 2: string tableName, 3: i32 constraint)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns the number of each of a table's constraints. */
  map<string, i32> listConstraints(1: binary credential, 2: string tableName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns the column families of each locality group. */
  map<string, set<string>> getLocalityGroups(1: binary credential, 2: string tableName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Replaces a table's locality groups. */
  void setLocalityGroups(1: binary credential, 2: string tableName,
      3: map<string, set<string>> groups)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Tells whether the table can use this class as that type. */
  bool testTableClassLoad(1: binary credential, 2: string tableName, 3: string className,
      4: string asTypeName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  // Reading. A scanner's id works on any connection until it is closed or expires.

  /** Opens a scan of one range, in key order, and returns its id. */
  string createScanner(1: binary credential, 2: string tableName, 3: ScanOptions options)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Opens a scan of many ranges, in no promised order, and returns its id. */
  string createBatchScanner(1: binary credential, 2: string tableName, 3: BatchScanOptions options)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns the next k entries, or fewer at the end. */
  ScanResult nextK(1: string scanner, 2: i32 k)
    throws (1: NoMoreEntriesException noMoreEntries, 2: UnknownScanner unknownScanner,
      3: AccumuloSecurityException denied)

  /** Returns the next entry. */
  KeyValueAndPeek nextEntry(1: string scanner)
    throws (1: NoMoreEntriesException noMoreEntries, 2: UnknownScanner unknownScanner,
      3: AccumuloSecurityException denied)

  /** Tells whether an entry is left. */
  bool hasNext(1: string scanner)
    throws (1: UnknownScanner unknownScanner)

  /** Frees a scanner. Reaching the end does not. */
  void closeScanner(1: string scanner)
    throws (1: UnknownScanner unknownScanner)

  /** Returns the last visible row within bounds. If there is none, the reply has no result. */
  binary getMaxRow(1: binary credential, 2: string tableName, 3: set<binary> auths,
      4: binary startRow, 5: bool startInclusive, 6: binary endRow, 7: bool endInclusive)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Returns the range that holds exactly one row. */
  Range getRowRange(1: binary row)

  /** Returns the first key after all that share this part of a key. */
  Key getFollowing(1: Key key, 2: PartialKey part)

  // Writing. Each entry of `cells` is one mutation, keyed by its row.

  /** Writes mutations, and returns once they are acknowledged. */
  void updateAndFlush(1: binary credential, 2: string tableName,
      3: map<binary, list<ColumnUpdate>> cells)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound, 4: MutationsRejectedException rejected)

  /** Opens a buffering writer and returns its id. */
  string createWriter(1: binary credential, 2: string tableName, 3: WriterOptions opts)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /**
   * Hands mutations to a writer. It has no reply: the next flush or closeWriter raises any
   * failure.
   */
  oneway void update(1: string writer, 2: map<binary, list<ColumnUpdate>> cells)

  /** Returns once all that the writer was given is acknowledged. */
  void flush(1: string writer)
    throws (1: UnknownWriter unknownWriter, 2: MutationsRejectedException rejected)

  /** Flushes a writer and frees it. */
  void closeWriter(1: string writer)
    throws (1: UnknownWriter unknownWriter, 2: MutationsRejectedException rejected)

  /** Applies one conditional mutation, with no authorizations. */
  ConditionalStatus updateRowConditionally(1: binary credential, 2: string tableName,
      3: binary row, 4: ConditionalUpdates updates)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Opens a conditional writer and returns its id. */
  string createConditionalWriter(1: binary credential, 2: string tableName,
      3: ConditionalWriterOptions options)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Applies conditional mutations and returns the status of each row. */
  map<binary, ConditionalStatus> updateRowsConditionally(1: string conditionalWriter,
      2: map<binary, ConditionalUpdates> updates)
    throws (1: UnknownWriter unknownWriter, 2: AccumuloException failed,
      3: AccumuloSecurityException denied)

  /** Frees a conditional writer. */
  void closeConditionalWriter(1: string conditionalWriter)

  // Namespaces.

  /** Returns the name of the namespace of the system's tables. */
  string systemNamespace()

  /** Returns the name of the namespace of unqualified tables. */
  string defaultNamespace()

  /** Creates a namespace. */
  void createNamespace(1: binary credential, 2: string namespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceExistsException namespaceExists)

  /** Deletes an empty namespace. */
  void deleteNamespace(1: binary credential, 2: string namespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound,
      4: NamespaceNotEmptyException namespaceNotEmpty)

  /** Renames a namespace. */
  void renameNamespace(1: binary credential, 2: string oldNamespaceName, 3: string newNamespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound, 4: NamespaceExistsException namespaceExists)

  /** Tells whether a namespace has this name. */
  bool namespaceExists(1: binary credential, 2: string namespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns the names of all namespaces. */
  list<string> listNamespaces(1: binary credential)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns each namespace's id by its name. */
  map<string, string> namespaceIdMap(1: binary credential)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns the properties in effect for a namespace. */
  map<string, string> getNamespaceProperties(1: binary credential, 2: string namespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Sets one property of a namespace. */
  void setNamespaceProperty(1: binary credential, 2: string namespaceName, 3: string property,
      4: string value)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Unsets one property of a namespace. */
  void removeNamespaceProperty(1: binary credential, 2: string namespaceName, 3: string property)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Adds an iterator to these scopes of a namespace. */
  void attachNamespaceIterator(1: binary credential, 2: string namespaceName,
      3: IteratorSetting setting, 4: set<IteratorScope> scopes)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Takes an iterator out of these scopes of a namespace. */
  void removeNamespaceIterator(1: binary credential, 2: string namespaceName, 3: string name,
      4: set<IteratorScope> scopes)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Returns one of a namespace's iterators. */
  IteratorSetting getNamespaceIteratorSetting(1: binary credential, 2: string namespaceName,
      3: string name, 4: IteratorScope scope)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Returns the scopes of each of a namespace's iterators. */
  map<string, set<IteratorScope>> listNamespaceIterators(1: binary credential,
      2: string namespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Raises if the iterator's name or priority is taken in the namespace. */
  void checkNamespaceIteratorConflicts(1: binary credential, 2: string namespaceName,
      3: IteratorSetting setting, 4: set<IteratorScope> scopes)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Adds a constraint to a namespace and returns its number. */
  i32 addNamespaceConstraint(1: binary credential, 2: string namespaceName,
      3: string constraintClassName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Removes a namespace's constraint by its number. */
  void removeNamespaceConstraint(1: binary credential, 2: string namespaceName, 3: i32 id)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Returns the number of each of a namespace's constraints. */
  map<string, i32> listNamespaceConstraints(1: binary credential, 2: string namespaceName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  /** Tells whether the namespace can use this class as that type. */
  bool testNamespaceClassLoad(1: binary credential, 2: string namespaceName, 3: string className,
      4: string asTypeName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: NamespaceNotFoundException namespaceNotFound)

  // Users and permissions.

  /** Creates a user. */
  void createLocalUser(1: binary credential, 2: string user, 3: binary password)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Deletes a user. */
  void dropLocalUser(1: binary credential, 2: string user)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns the names of all users. */
  set<string> listLocalUsers(1: binary credential)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Tells whether the property `password` is the user's. */
  bool authenticateUser(1: binary credential, 2: string user, 3: map<string, string> properties)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Replaces a user's password. */
  void changeLocalUserPassword(1: binary credential, 2: string user, 3: binary password)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns the labels that a user may read with. */
  list<binary> getUserAuthorizations(1: binary credential, 2: string user)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Replaces the labels that a user may read with. */
  void changeUserAuthorizations(1: binary credential, 2: string user, 3: set<binary> authorizations)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Gives a user a system permission. */
  void grantSystemPermission(1: binary credential, 2: string user, 3: SystemPermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Takes a system permission away. */
  void revokeSystemPermission(1: binary credential, 2: string user, 3: SystemPermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Tells whether a user has a system permission. */
  bool hasSystemPermission(1: binary credential, 2: string user, 3: SystemPermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Gives a user a permission on a namespace. */
  void grantNamespacePermission(1: binary credential, 2: string user, 3: string namespaceName,
      4: NamespacePermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Takes a permission on a namespace away. */
  void revokeNamespacePermission(1: binary credential, 2: string user, 3: string namespaceName,
      4: NamespacePermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Tells whether a user has a permission on a namespace. */
  bool hasNamespacePermission(1: binary credential, 2: string user, 3: string namespaceName,
      4: NamespacePermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Gives a user a permission on a table. */
  void grantTablePermission(1: binary credential, 2: string user, 3: string table,
      4: TablePermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Takes a permission on a table away. */
  void revokeTablePermission(1: binary credential, 2: string user, 3: string table,
      4: TablePermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  /** Tells whether a user has a permission on a table. */
  bool hasTablePermission(1: binary credential, 2: string user, 3: string table,
      4: TablePermission perm)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied,
      3: TableNotFoundException tableNotFound)

  // The instance.

  /** Returns the properties in effect for the instance. */
  map<string, string> getSystemConfiguration(1: binary credential)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns the properties that the server started with. */
  map<string, string> getSiteConfiguration(1: binary credential)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Sets one property of the instance. */
  void setProperty(1: binary credential, 2: string property, 3: string value)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Unsets one property of the instance. */
  void removeProperty(1: binary credential, 2: string property)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns the address of each server. */
  list<string> getTabletServers(1: binary credential)

  /** Raises unless that server answers. */
  void pingTabletServer(1: binary credential, 2: string tserver)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns a server's open scans. */
  list<ActiveScan> getActiveScans(1: binary credential, 2: string tserver)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Returns a server's running compactions. */
  list<ActiveCompaction> getActiveCompactions(1: binary credential, 2: string tserver)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)

  /** Tells whether the instance can use this class as that type. */
  bool testClassLoad(1: binary credential, 2: string className, 3: string asTypeName)
    throws (1: AccumuloException failed, 2: AccumuloSecurityException denied)
}
