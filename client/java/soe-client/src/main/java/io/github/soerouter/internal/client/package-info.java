/** The implementations of the API's interfaces: futures, blocking and handlers on top of a session. It is not API. */
package io.github.soerouter.internal.client;
