<?xml version="1.0" encoding="UTF-8"?>
<!-- Names what Driver.java runs with. The benchmark compiles it itself, under the directory in `work`. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tabletd</groupId>
  <artifactId>bench-accumulo</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <accumulo.version>2.1.4</accumulo.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.accumulo</groupId>
      <artifactId>accumulo-minicluster</artifactId>
      <version>${accumulo.version}</version>
    </dependency>
    <!-- ZooKeeper's server needs it, and leaves it to its user. -->
    <dependency>
      <groupId>io.dropwizard.metrics</groupId>
      <artifactId>metrics-core</artifactId>
      <version>4.1.12.1</version>
    </dependency>
    <!-- Without it, Accumulo logs nothing, not even errors. -->
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j2-impl</artifactId>
      <version>2.24.3</version>
    </dependency>
    <!-- XXH64, for the checksum. -->
    <dependency>
      <groupId>net.openhft</groupId>
      <artifactId>zero-allocation-hashing</artifactId>
      <version>0.16</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${work}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
        <configuration>
          <outputFile>${work}/classpath</outputFile>
          <!-- The source of the native maps. -->
          <artifactItems>
            <artifactItem>
              <groupId>org.apache.accumulo</groupId>
              <artifactId>accumulo-native</artifactId>
              <version>${accumulo.version}</version>
              <type>tar.gz</type>
              <outputDirectory>${work}/native</outputDirectory>
              <fileMappers>
                <org.codehaus.plexus.components.io.filemappers.RegExpFileMapper>
                  <pattern>^[^/]+/</pattern>
                  <replacement>./</replacement>
                </org.codehaus.plexus.components.io.filemappers.RegExpFileMapper>
              </fileMappers>
            </artifactItem>
          </artifactItems>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
