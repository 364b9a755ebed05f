<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <groupId>io.github.soe-router</groupId>
  <artifactId>soe-parent</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <name>SOE for Java</name>
  <description>Java clients of SOE, a highly available router for calls between programs.</description>
  <url>https://github.com/soe-router/soe</url>
  <licenses>
    <license>
      <name>Apache-2.0</name>
      <url>https://www.apache.org/licenses/LICENSE-2.0</url>
    </license>
  </licenses>

  <modules>
    <module>soe-client</module>
    <module>soe-spring-boot-starter</module>
    <module>spring-example</module>
    <module>conformance</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>
    <jackson.version>2.22.4</jackson.version>
    <junit.version>5.13.4</junit.version>
    <!-- Later major versions of Checkstyle need Java 21. -->
    <checkstyle.version>10.26.1</checkstyle.version>
  </properties>

  <build>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-compiler-plugin</artifactId>
          <version>3.14.0</version>
          <configuration>
            <parameters>true</parameters>
            <showWarnings>true</showWarnings>
            <compilerArgs>
              <!-- "processing" only warns of annotations that no processor claims. -->
              <arg>-Xlint:all,-processing</arg>
              <arg>-Xdoclint:all,-missing</arg>
              <arg>-Werror</arg>
            </compilerArgs>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-surefire-plugin</artifactId>
          <version>3.5.3</version>
          <configuration>
            <useModulePath>false</useModulePath>
            <!-- Tests are short, so the optimizing compiler would only cost CPU time. -->
            <argLine>-XX:TieredStopAtLevel=1 -XX:+UseSerialGC</argLine>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-resources-plugin</artifactId>
          <version>3.3.1</version>
        </plugin>
        <plugin>
          <artifactId>maven-jar-plugin</artifactId>
          <version>3.4.2</version>
        </plugin>
        <plugin>
          <artifactId>maven-install-plugin</artifactId>
          <version>3.1.4</version>
        </plugin>
        <plugin>
          <!-- A module that names this plugin gets its dependencies in target/lib, to run without Maven. -->
          <artifactId>maven-dependency-plugin</artifactId>
          <version>3.8.1</version>
          <executions>
            <execution>
              <phase>package</phase>
              <goals>
                <goal>copy-dependencies</goal>
              </goals>
              <configuration>
                <includeScope>runtime</includeScope>
                <outputDirectory>${project.build.directory}/lib</outputDirectory>
              </configuration>
            </execution>
          </executions>
        </plugin>
      </plugins>
    </pluginManagement>
    <plugins>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <dependencies>
          <dependency>
            <groupId>com.puppycrawl.tools</groupId>
            <artifactId>checkstyle</artifactId>
            <version>${checkstyle.version}</version>
          </dependency>
        </dependencies>
        <configuration>
          <configLocation>checkstyle.xml</configLocation>
          <includeTestSourceDirectory>true</includeTestSourceDirectory>
          <!-- Checkstyle cannot parse a module declaration. -->
          <excludes>module-info.java</excludes>
        </configuration>
        <executions>
          <execution>
            <goals>
              <goal>check</goal>
            </goals>
          </execution>
          <execution>
            <id>examples</id>
            <inherited>false</inherited>
            <goals>
              <goal>check</goal>
            </goals>
            <configuration>
              <sourceDirectories>examples</sourceDirectories>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <!-- The program that test/bench runs, which needs the NATS client. -->
      <id>bench</id>
      <modules>
        <module>../../test/bench/java</module>
      </modules>
    </profile>
  </profiles>
</project>
