<!-- Many tests make a start fail on purpose, which Spring logs as a warning. -->
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%level %logger: %msg%n</pattern>
    </encoder>
  </appender>
  <logger name="io.github.soerouter" level="WARN"/>
  <root level="ERROR">
    <appender-ref ref="console"/>
  </root>
</configuration>
