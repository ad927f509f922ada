<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <!-- On Hadoop's default local file system, a sync never reaches the disk. On this one it is an fsync. -->
  <property>
    <name>fs.file.impl</name>
    <value>org.apache.hadoop.fs.RawLocalFileSystem</value>
  </property>
  <!-- The default would cost a system call for every 4 KiB. -->
  <property>
    <name>io.file.buffer.size</name>
    <value>131072</value>
  </property>
</configuration>
