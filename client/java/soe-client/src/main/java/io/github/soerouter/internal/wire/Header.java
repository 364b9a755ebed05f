package io.github.soerouter.internal.wire;

/** The fixed fields at the start of a frame. */
public record Header(int fromId, int fromSn, int toId, int toSn, int serviceId, int type, int messageId) {
    /** Returns the kind of frame, such as {@link Wire#REQUEST}. */
    public int kind() {
        return type & 7;
    }

    /** Tells whether a flag is set. */
    public boolean has(int flag) {
        return (type & flag) != 0;
    }

    /** Tells whether the frame has a control code, and so no envelope. */
    public boolean isControl() {
        return serviceId < 0 && serviceId >= Wire.LAST_CONTROL_CODE;
    }

    /** Returns the header of an answer of this kind. */
    public Header answer(int kind) {
        return new Header(toId, toSn, fromId, fromSn, serviceId, kind, messageId);
    }
}
